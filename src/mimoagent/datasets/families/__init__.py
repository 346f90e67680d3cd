"""Published sets of repository tasks."""
