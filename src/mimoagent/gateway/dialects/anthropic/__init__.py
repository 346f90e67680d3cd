"""The server's side of Anthropic's Messages."""
