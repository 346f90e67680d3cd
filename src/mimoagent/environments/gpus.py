"""What backends share that can give a task GPUs, but cannot choose their type."""

import functools
import logging

from mimoagent.environments.spec import SandboxSpec

_warn_once = functools.cache(logging.getLogger(__name__).warning)


def warn_of_gpu_types(spec: SandboxSpec, remedy: str) -> None:
    if spec.gpus and spec.gpu_types:
        types = " or ".join(spec.gpu_types)
        _warn_once(f"A task asks for GPUs of the type {types}, and gets any. To choose, {remedy}.")
