"""Runs callables ahead of the caller. Knows no datasets."""
