"""Passes over a dataset whose results are kept: caches, filters and lengths."""
