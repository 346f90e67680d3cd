"""The native loop and its profiles."""
