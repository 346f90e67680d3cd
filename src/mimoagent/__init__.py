"""Run agent rollouts at scale, record them faithfully, and grade the result.

Each name here is a promise to later releases. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mimoagent.version import __version__ as __version__

if TYPE_CHECKING:
    from mimoagent.agents.base import Agent as Agent
    from mimoagent.agents.base import AgentResult as AgentResult
    from mimoagent.datasets.base import Dataset as Dataset
    from mimoagent.datasets.loading import load_tasks as load_tasks
    from mimoagent.datasets.task import Task as Task
    from mimoagent.environments.base import Environment as Environment
    from mimoagent.environments.stream import ProcessStream as ProcessStream
    from mimoagent.errors import InputError as InputError
    from mimoagent.errors import MimoagentError as MimoagentError
    from mimoagent.errors import ToolError as ToolError
    from mimoagent.grading.grade import Grade as Grade
    from mimoagent.models.base import Model as Model
    from mimoagent.models.base import Reply as Reply
    from mimoagent.rollout.config import Config as Config
    from mimoagent.rollout.config import load_config as load_config
    from mimoagent.runner.api import run_rollouts as run_rollouts
    from mimoagent.runner.api import run_rollouts_async as run_rollouts_async
    from mimoagent.runner.pool import Group as Group
    from mimoagent.runner.pool import RolloutPool as RolloutPool
    from mimoagent.store.result import Result as Result
    from mimoagent.tools.base import Tool as Tool

_MODULES = {
    "Agent": "agents.base",
    "AgentResult": "agents.base",
    "Config": "rollout.config",
    "Dataset": "datasets.base",
    "Environment": "environments.base",
    "Grade": "grading.grade",
    "Group": "runner.pool",
    "InputError": "errors",
    "MimoagentError": "errors",
    "Model": "models.base",
    "ProcessStream": "environments.stream",
    "Reply": "models.base",
    "Result": "store.result",
    "RolloutPool": "runner.pool",
    "Task": "datasets.task",
    "Tool": "tools.base",
    "ToolError": "errors",
    "load_config": "rollout.config",
    "load_tasks": "datasets.loading",
    "run_rollouts": "runner.api",
    "run_rollouts_async": "runner.api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mimoagent' has no attribute {name!r}")
    return getattr(import_module(f"mimoagent.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
