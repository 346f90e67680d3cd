"""Run agent rollouts at scale, record them faithfully, and grade the result.

Each name here is a promise to later releases. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mimoagent.version import __version__ as __version__

if TYPE_CHECKING:
    from mimoagent.agents.base import Agent as Agent
    from mimoagent.agents.base import AgentContext as AgentContext
    from mimoagent.agents.base import AgentResult as AgentResult
    from mimoagent.agents.base import Briefing as Briefing
    from mimoagent.datasets.base import Dataset as Dataset
    from mimoagent.datasets.base import NewSandbox as NewSandbox
    from mimoagent.datasets.loading import load_tasks as load_tasks
    from mimoagent.datasets.task import Row as Row
    from mimoagent.datasets.task import Task as Task
    from mimoagent.environments.base import Environment as Environment
    from mimoagent.environments.spec import CommandResult as CommandResult
    from mimoagent.environments.spec import SandboxSpec as SandboxSpec
    from mimoagent.environments.stream import ProcessStream as ProcessStream
    from mimoagent.environments.stream import Stream as Stream
    from mimoagent.errors import ContextOverflowError as ContextOverflowError
    from mimoagent.errors import InconclusiveError as InconclusiveError
    from mimoagent.errors import InfraError as InfraError
    from mimoagent.errors import InputError as InputError
    from mimoagent.errors import LimitExceededError as LimitExceededError
    from mimoagent.errors import MimoagentError as MimoagentError
    from mimoagent.errors import ModelQueryError as ModelQueryError
    from mimoagent.errors import RewardError as RewardError
    from mimoagent.errors import SandboxWreckedError as SandboxWreckedError
    from mimoagent.errors import ToolError as ToolError
    from mimoagent.grading.grade import Grade as Grade
    from mimoagent.grading.rewards.config import group_reward as group_reward
    from mimoagent.grading.rewards.view import Rollout as Rollout
    from mimoagent.models.base import Model as Model
    from mimoagent.models.base import Reply as Reply
    from mimoagent.models.tokens.engine import EngineReply as EngineReply
    from mimoagent.models.tokens.engine import EngineRequest as EngineRequest
    from mimoagent.rollout.config import Config as Config
    from mimoagent.rollout.config import load_config as load_config
    from mimoagent.rollout.hooks import Hook as Hook
    from mimoagent.runner.api import regrade as regrade
    from mimoagent.runner.api import regrade_async as regrade_async
    from mimoagent.runner.api import run_rollouts as run_rollouts
    from mimoagent.runner.api import run_rollouts_async as run_rollouts_async
    from mimoagent.runner.pool import RolloutPool as RolloutPool
    from mimoagent.runner.pool.groups import Group as Group
    from mimoagent.store.result import Result as Result
    from mimoagent.tools.base import Tool as Tool
    from mimoagent.tools.base import ToolResult as ToolResult
    from mimoagent.trainers.service.client import RemotePool as RemotePool
    from mimoagent.trajectory.messages import Usage as Usage

_MODULES = {
    "Agent": "agents.base",
    "AgentContext": "agents.base",
    "AgentResult": "agents.base",
    "Briefing": "agents.base",
    "CommandResult": "environments.spec",
    "Config": "rollout.config",
    "ContextOverflowError": "errors",
    "Dataset": "datasets.base",
    "EngineReply": "models.tokens.engine",
    "EngineRequest": "models.tokens.engine",
    "Environment": "environments.base",
    "Grade": "grading.grade",
    "Group": "runner.pool.groups",
    "Hook": "rollout.hooks",
    "InconclusiveError": "errors",
    "InfraError": "errors",
    "InputError": "errors",
    "LimitExceededError": "errors",
    "MimoagentError": "errors",
    "Model": "models.base",
    "ModelQueryError": "errors",
    "NewSandbox": "datasets.base",
    "ProcessStream": "environments.stream",
    "RemotePool": "trainers.service.client",
    "Reply": "models.base",
    "Result": "store.result",
    "RewardError": "errors",
    "Rollout": "grading.rewards.view",
    "RolloutPool": "runner.pool",
    "Row": "datasets.task",
    "SandboxSpec": "environments.spec",
    "SandboxWreckedError": "errors",
    "Stream": "environments.stream",
    "Task": "datasets.task",
    "Tool": "tools.base",
    "ToolError": "errors",
    "ToolResult": "tools.base",
    "Usage": "trajectory.messages",
    "group_reward": "grading.rewards.config",
    "load_config": "rollout.config",
    "load_tasks": "datasets.loading",
    "regrade": "runner.api",
    "regrade_async": "runner.api",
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
