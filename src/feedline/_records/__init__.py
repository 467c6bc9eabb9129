"""Records in memory: columns, ragged rows of tokens, and references to their rows."""
