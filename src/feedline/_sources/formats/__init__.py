"""How each kind of file is cut into blocks, and a block into records. Nothing here knows of indexes."""
