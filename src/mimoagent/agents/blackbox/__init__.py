"""Coding CLIs as agents. They run in the sandbox, and reach the model through the gateway."""
