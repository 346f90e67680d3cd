"""Many rollouts: the one scheduler, and its clients: a run, the pool and Ray."""
