"""Messages and the record of a rollout."""
