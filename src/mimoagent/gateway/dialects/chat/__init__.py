"""The server's side of Chat Completions."""
