"""A scripted model for tests: a real HTTP server on loopback that speaks all three protocols."""

from mimoagent.testing.script import Call, Fault, Request, Turn
from mimoagent.testing.server import ScriptedModel

__all__ = ["Call", "Fault", "Request", "ScriptedModel", "Turn"]
