"""The server's side of Responses."""
