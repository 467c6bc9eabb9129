"""The loader, which holds the only mutable position."""
