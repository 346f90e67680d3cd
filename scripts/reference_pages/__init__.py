"""A module for each page of docs/reference/. Each has a function `lines`."""
