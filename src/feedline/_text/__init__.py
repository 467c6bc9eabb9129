"""Tokenising, padding and packing."""
