"""Reward functions. config.yaml names each by its dotted path, and gives its keyword arguments."""

import mimoagent


def small_patch(rollout: mimoagent.Rollout, lines: int = 4) -> float:
    """1 for a patch that adds or removes up to `lines` lines, less for a longer one, and 0 for none."""
    changed = sum(
        line.startswith(("+", "-")) and not line.startswith(("+++", "---"))
        for line in rollout.patch.splitlines()
    )
    return min(1, lines / changed) if changed else 0
