"""Pools of workers that run tasks ahead of the caller, and their supervisor. Nothing here knows about datasets."""
