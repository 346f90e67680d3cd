"""mini-swe-agent's agent, environments and litellm model, with a thread per rollout as in its batch runner.

It writes each trajectory once, at the end, which is the cheaper of its two ways.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

url, image, rollouts, at_once = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])


def roll_out(number: int) -> None:
    model = LitellmModel(
        model_name="openai/scripted",
        model_kwargs={"api_base": url, "api_key": "dummy"},
        cost_tracking="ignore_errors",
    )
    run_args = ["--rm", "--network", "none"]
    environment = DockerEnvironment(image=image, run_args=run_args) if image else LocalEnvironment()
    agent = DefaultAgent(
        model, environment, system_template="Do the task.", instance_template="{{task}}", cost_limit=0
    )
    agent.run(f"rollout-{number}")
    agent.save(Path(f"{number}.traj.json"))


with ThreadPoolExecutor(at_once) as threads:
    list(threads.map(roll_out, range(rollouts)))
