"""Files, indexes and the cache folder. Deals in bytes and knows no plans."""
