"""SWE-bench. As in the official harness, only the agent's patch is graded, in a fresh sandbox."""

from mimoagent.datasets.swebench.dataset import SWEBench

__all__ = ["SWEBench"]
