"""DeepSWE tasks, in the layouts of v1.0 and v1.1."""

from mimoagent.datasets.deepswe.dataset import DeepSWE

__all__ = ["DeepSWE"]
