"""Inspect's tool loop and `bash` tool in its local sandbox, with no scorer and no display."""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

url, rollouts, at_once = sys.argv[1], int(sys.argv[3]), int(sys.argv[4])
samples = [Sample(input=f"rollout-{number}") for number in range(rollouts)]
(log,) = inspect_ai.eval(
    inspect_ai.Task(samples, solver=[use_tools(bash()), generate()], sandbox="local"),
    model="openai-api/scripted/scripted",
    model_base_url=url,
    model_args={"api_key": "dummy"},
    max_connections=at_once,
    max_samples=at_once,
    max_subprocesses=at_once,
    display="none",
)
sys.exit(log.status != "success")
