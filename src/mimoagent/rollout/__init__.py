"""One rollout. `pipeline.py` tells its story, and each phase has a file."""
