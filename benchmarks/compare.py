"""Runs mimoagent, its peers and the floor against one scripted model, and prints medians and ratios.

    python benchmarks/compare.py [WORKLOAD ...]

For Linux. Once the peers are installed, everything runs in a network namespace with only loopback.
Contenders take turns, so that a change in the machine's speed hits them alike.
"""

import argparse
import fcntl
import os
import resource
import socket
import statistics
import struct
import sys
from pathlib import Path

import platformdirs
from comparison import alone
from comparison.contenders import PEERS, Bench, Measurement, Workload, install_peer

IMAGE = "testbed/debian"
OURS = ["mimoagent", "mimoagent, graded"]
RACES = {
    "docker-16x50": (Workload(16, 50, 16, IMAGE), ["floor", "mini-swe-agent"]),
    "docker-32x100": (Workload(32, 100, 16, IMAGE), ["floor", "mini-swe-agent"]),
    "local-16x50": (Workload(16, 50, 16), ["floor", *PEERS]),
    "local-1000": (alone.CROWD, ["floor"]),
    "one-step": (Workload(1, 1, 1), ["floor", *PEERS]),
}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def race(bench: Bench, workload: Workload, contenders: list[str], runs: int) -> None:
    samples: dict[str, list[Measurement]] = {name: [] for name in contenders}
    for _ in range(runs):
        for name in contenders:
            samples[name].append(bench.run(name, workload))
    medians = {name: statistics.median(m.seconds for m in taken) for name, taken in samples.items()}
    print(f"{'':18} {'median':>8} {'least':>7} {'most':>7} {'memory':>8}  times that of")
    for name, taken in samples.items():
        seconds = [m.seconds for m in taken]
        if name in OURS:
            against = [other for other in contenders if other == "floor"]
        else:
            against = [other for other in contenders if other in OURS and name != "floor"]
        ratios = "; ".join(f"{other} {medians[name] / medians[other]:.2f}" for other in against)
        cut = "" if all(m.finished for m in taken) else "  (stopped unfinished)"
        print(
            f"{name:18} {medians[name]:6.2f} s {min(seconds):7.2f} {max(seconds):7.2f} "
            f"{max(m.megabytes for m in taken):5.0f} MB  {ratios}{cut}"
        )


def enter_namespace() -> None:
    """Starts this script again where there is no route out."""
    if os.environ.get("MIMOAGENT_BENCHMARK_ISOLATED") != "1":
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        env = os.environ | {"MIMOAGENT_BENCHMARK_ISOLATED": "1"}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], env)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def main() -> None:
    names = [*RACES, *alone.MEASURES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(names)}; default all"
    )
    parser.add_argument("--runs", type=int, default=5, help="of each contender")
    parser.add_argument("--only", action="append", choices=[*OURS, "floor", *PEERS], help="contenders")
    parser.add_argument("--patience", type=float, default=600, help="seconds after which a run is stopped")
    parser.add_argument("--peers", type=Path, default=platformdirs.user_cache_path("mimoagent-benchmark"))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    chosen = arguments.workloads or names
    entrants = {name: arguments.only or [*OURS, *RACES[name][1]] for name in chosen if name in RACES}
    if "MIMOAGENT_BENCHMARK_ISOLATED" not in os.environ:
        for peer in PEERS.keys() & {name for names in entrants.values() for name in names}:
            install_peer(peer, arguments.peers)
    enter_namespace()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sys.stdout.reconfigure(line_buffering=True)
    bench = Bench(arguments.peers.resolve(), arguments.patience)
    try:
        for name in chosen:
            print(f"\n## {name}")
            if name in RACES:
                race(bench, RACES[name][0], entrants[name], arguments.runs)
            else:
                alone.MEASURES[name](bench, arguments.runs)
    finally:
        bench.close()


if __name__ == "__main__":
    main()
