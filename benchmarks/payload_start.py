"""What a warm payload adds to the start of a Docker rollout.

    python benchmarks/payload_start.py --image testbed/debian --agent codex

It times a bare container's start against one that also mounts the payload, checks that it runs there and
starts the gateway's relay: all that happens before the CLI is launched. The two take turns, so that a change
in the machine's load hits them alike. It exits with 1 unless the difference is under a second.
"""

import argparse
import asyncio
import statistics
import sys
import time

from mimoagent import registry
from mimoagent.agents.base import AgentContext
from mimoagent.environments.docker import DockerConfig, DockerEnvironment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.models.chat import ChatModel

ALLOWED_SECONDS = 1


async def bare(config: DockerConfig) -> float:
    began = time.perf_counter()
    async with DockerEnvironment(config):
        return time.perf_counter() - began


async def with_payload(config: DockerConfig, name: str) -> float:
    kind = registry.resolve("agent", name)
    keys = kind.Config(type=name)
    model = ChatModel(ChatModel.Config(model_name="never-asked", base_url="http://127.0.0.1:1/v1"))
    began = time.perf_counter()
    async with DockerEnvironment(config, SandboxSpec(mounts=await kind.mounts(keys))) as sandbox:
        agent = kind(keys, AgentContext(model, sandbox))
        await agent.start()
        seconds = time.perf_counter() - began
        await agent.stop()
    await model.close()
    return seconds


async def compare(image: str, name: str, rounds: int) -> tuple[float, float]:
    config = DockerConfig(image=image, block_network=True, run_args=["--pull", "never"])
    await with_payload(config, name)  # installs it, if need be
    samples = [(await bare(config), await with_payload(config, name)) for _ in range(rounds)]
    without, loaded = map(statistics.median, zip(*samples, strict=True))
    return without, loaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--image", required=True, help="one with glibc that the engine already has")
    parser.add_argument("--agent", nargs="+", default=["codex"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    worst = 0.0
    for name in arguments.agent:
        without, loaded = asyncio.run(compare(arguments.image, name, arguments.rounds))
        print(f"{name}: {without:.2f} s bare, {loaded:.2f} s with the payload: {loaded - without:.2f} s more")
        worst = max(worst, loaded - without)
    sys.exit(worst >= ALLOWED_SECONDS)


if __name__ == "__main__":
    main()
