"""Tokenising, padding, packing and batching by tokens."""
