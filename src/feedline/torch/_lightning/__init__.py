"""Loaders under a Lightning Trainer, of either package name. Nothing here imports Lightning by itself."""
