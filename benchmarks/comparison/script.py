"""What the scripted model has each rollout do."""

COMMAND = "seq 539"
OUTPUT = "\n".join(map(str, range(1, 540)))
BACKGROUND = "sleep 1801"
"""An odd length tells these processes from any other on the machine."""
