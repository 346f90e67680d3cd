"""Turns work into a reward: reward functions, verifiers, test reports, protection and the judge."""
