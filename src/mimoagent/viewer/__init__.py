"""A local, read-only web page for looking at runs."""
