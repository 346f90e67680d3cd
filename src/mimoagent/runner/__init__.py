"""One rollout, the scheduler, and the run directory."""
