"""What one command costs: through mimoagent, on a bare open shell, and with a new exec.

    python benchmarks/command_cost.py --image testbed/debian                      # Docker
    python benchmarks/command_cost.py --image testbed/debian --kubeconfig FILE    # Kubernetes

The three take turns, so that a change in the machine's load hits them alike. It exits with 1 unless ours is
at least ten times cheaper than a new exec: a `docker exec`, or a WebSocket from this process (no kubectl).
"""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

from mimoagent import Environment
from mimoagent.environments.docker import DockerConfig, DockerEnvironment
from mimoagent.environments.kubernetes import KubernetesConfig, KubernetesEnvironment

COMMAND = "seq 539"
EXPECTED = "".join(f"{number}\n" for number in range(1, 540)).encode()
REQUIRED_RATIO = 10


async def measure(contenders: dict[str, Callable[[], Awaitable[bytes]]], rounds: int) -> dict[str, float]:
    """The median milliseconds of each contender."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            for _ in range(10):
                began = time.perf_counter()
                output = await run()
                samples[name].append((time.perf_counter() - began) * 1000)
                if output != EXPECTED:
                    sys.exit(f"{name} gave the wrong output: {output[:200]!r}")
    return {name: statistics.median(times) for name, times in samples.items()}


async def compare(sandbox: Environment, rounds: int) -> dict[str, float]:
    async with sandbox:
        shell = "bash" if (await sandbox.execute("command -v bash")).ok else "sh"
        bare_shell = await sandbox.open_stream(["sh"])

        async def ours() -> bytes:
            return (await sandbox.execute(COMMAND)).data

        async def bare() -> bytes:
            await bare_shell.write(f"{shell} -c '{COMMAND}'; printf .\n".encode())
            output = b""
            while not output.endswith(b".") and (data := await bare_shell.read()):
                output += data
            return output[:-1]

        async def new_exec() -> bytes:
            stream, output = await sandbox.open_stream([shell, "-c", COMMAND]), b""
            while data := await stream.read():
                output += data
            await stream.close()
            return output

        try:
            return await measure({"mimoagent": ours, "bare shell": bare, "new exec": new_exec}, rounds)
        finally:
            await bare_shell.close()


def new_sandbox(image: str, kubeconfig: str | None) -> Environment:
    if kubeconfig:
        return KubernetesEnvironment(KubernetesConfig(image=image, kubeconfig=kubeconfig))
    return DockerEnvironment(DockerConfig(image=image, block_network=True, run_args=["--pull", "never"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", default="testbed/debian", help="an image that the engine already has")
    parser.add_argument("--kubeconfig", metavar="FILE", help="measure in a pod of that cluster")
    parser.add_argument("--rounds", type=int, default=10, help="of ten commands each")
    arguments = parser.parse_args()
    medians = asyncio.run(compare(new_sandbox(arguments.image, arguments.kubeconfig), arguments.rounds))
    for name, median in medians.items():
        print(f"{name:12} {median:7.1f} ms")
    ratio = medians["new exec"] / medians["mimoagent"]
    print(f"mimoagent is {ratio:.1f} times cheaper than a new exec (required: {REQUIRED_RATIO})")
    return int(ratio < REQUIRED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
