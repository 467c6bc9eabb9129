"""Which records make up each step: integers in, integers out, no I/O."""
