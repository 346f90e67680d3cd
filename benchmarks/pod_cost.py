"""What a Kubernetes sandbox costs its owner and its node: memory, descriptors, processes and API calls.

    python benchmarks/pod_cost.py --image testbed/debian --kubeconfig FILE

For Linux. One sandbox is started first, so that what all of them share is not counted.
"""

import argparse
import asyncio
import os
from collections import Counter
from pathlib import Path
from typing import Any

from mimoagent.environments.kubernetes import KubernetesConfig, KubernetesEnvironment
from mimoagent.environments.kubernetes.api import Api

COMMANDS = 20
IN_POD = "set -- /proc/[0-9]*; echo $(($# - 1)); cat /proc/[0-9]*/smaps_rollup | grep Pss_Anon"
calls: Counter[str] = Counter()


def count_calls(method: str, label: str | None = None) -> None:
    original = getattr(Api, method)

    def counted(api: Api, *arguments: Any, **options: Any) -> Any:
        calls[label or arguments[0]] += 1
        return original(api, *arguments, **options)

    setattr(Api, method, counted)


def held() -> tuple[int, int]:
    """Resident bytes, and descriptors."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), len(list(Path("/proc/self/fd").iterdir()))


async def measure(config: KubernetesConfig, count: int) -> None:
    async def use(ready: asyncio.Barrier, done: asyncio.Event) -> None:
        async with KubernetesEnvironment(config) as sandbox:
            for _ in range(COMMANDS):
                await sandbox.execute("seq 539")
            await sandbox.stop_processes()
            await ready.wait()
            await done.wait()

    async with KubernetesEnvironment(config) as first:
        processes, *sizes = (await first.execute(IN_POD)).output.splitlines()
        print(
            f"in a pod: {processes} processes, {sum(int(size.split()[1]) for size in sizes)} KiB of their own"
        )
        print(f"the process with one sandbox: {(before := held())[0] >> 20} MiB; calls {dict(calls)}")
        calls.clear()
        ready, done = asyncio.Barrier(count + 1), asyncio.Event()
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(use(ready, done))
            await ready.wait()
            await asyncio.sleep(20)  # idle HTTP connections are closed meanwhile
            memory, descriptors = ((now - then) / count for now, then in zip(held(), before, strict=True))
            done.set()
        print(f"each further sandbox: {memory / 1024:.0f} KiB, {descriptors:.2f} descriptors")
        print("its API calls:", {name: round(number / count, 2) for name, number in calls.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", default="testbed/debian")
    parser.add_argument("--kubeconfig", metavar="FILE", required=True)
    parser.add_argument("--sandboxes", type=int, default=30)
    arguments = parser.parse_args()
    for method, label in [("call", None), ("watch", "watch"), ("open_socket", "exec")]:
        count_calls(method, label)
    config = KubernetesConfig(
        image=arguments.image, kubeconfig=arguments.kubeconfig, cpu_request="10m", memory_request="16Mi"
    )
    asyncio.run(measure(config, arguments.sandboxes))


if __name__ == "__main__":
    main()
