"""Sandboxes, a module per backend."""
