"""Model protocols, a module each."""
