"""Files of token ids, read where they lie: Megatron's pairs, and flat arrays."""
