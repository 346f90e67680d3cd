"""Published sets of repository tasks. `dataset.Family` runs them all, each from its own `plan.Plan`."""
