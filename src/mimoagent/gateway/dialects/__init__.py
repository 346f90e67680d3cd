"""The server's side of each protocol: requests into the stored form, and replies out of it."""
