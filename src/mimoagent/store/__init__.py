"""The run directory, read and written."""
