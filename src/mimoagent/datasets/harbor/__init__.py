"""Harbor tasks."""

from mimoagent.datasets.harbor.dataset import Harbor

__all__ = ["Harbor"]
