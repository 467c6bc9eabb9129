"""Stored passes over a dataset: caches, filters and lengths."""
