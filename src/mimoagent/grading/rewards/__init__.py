"""Reward functions: how a config names them, what they see, how they are called, and the built-in ones."""
