"""The catalogue of `mimocode-agent`."""
