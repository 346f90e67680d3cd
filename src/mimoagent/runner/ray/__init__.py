"""Spreads a run over a Ray cluster. Only `cluster` imports Ray, and only when it connects."""

from mimoagent.runner.ray.cluster import Cluster
from mimoagent.runner.ray.driver import run_on

__all__ = ["Cluster", "run_on"]
