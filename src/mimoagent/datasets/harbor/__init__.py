"""Harbor tasks of one step and one container."""

from mimoagent.datasets.harbor.dataset import Harbor

__all__ = ["Harbor"]
