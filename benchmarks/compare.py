"""Runs mimoagent, its peers and the floor against one scripted model, and prints medians and ratios.

    python benchmarks/compare.py [WORKLOAD ...]

For Linux. Once the peers are installed, everything runs in a network namespace with only loopback.
Contenders take turns, so that a change in the machine's speed hits them alike.
"""

import argparse
import compileall
import fcntl
import os
import resource
import socket
import struct
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

import platformdirs
from comparison import alone, peers
from comparison.bench import Bench, Measurement
from comparison.contenders import CONTENDERS, Workload

import mimoagent

PLAIN, GRADED, BUBBLEWRAP = "mimoagent", "mimoagent, graded", "bubblewrap, graded"
OURS, EARLIER = [PLAIN, GRADED], ["earlier", "earlier, graded"]
HARBOR, VERIFIERS = ["harbor", "harbor, bare loop"], ["verifiers", "verifiers, bare loop"]
COMMON = [*OURS, *EARLIER, "floor"]
RACES = {
    "docker-16x50": (
        Workload(16, 50, 16, "docker"),
        [*COMMON, BUBBLEWRAP, "mini-swe-agent", *HARBOR, *VERIFIERS],
    ),
    "docker-32x100": (Workload(32, 100, 16, "docker"), [*COMMON, "mini-swe-agent"]),
    "docker-32x1": (Workload(32, 1, 8, "docker"), [GRADED, BUBBLEWRAP]),
    "docker-32x1-edit": (Workload(32, 1, 8, "docker", edits=True), [GRADED, BUBBLEWRAP]),
    "local-16x50": (Workload(16, 50, 16), [*COMMON, "mini-swe-agent", "inspect", *VERIFIERS]),
    "local-1000": (alone.CROWD, COMMON),
    "none-10000": (Workload(10_000, 10, 10_000, "none", delay=2), [*OURS, "floor"]),
    "none-10000-held": (Workload(10_000, 10, 10_000, "none", held=True), [GRADED, "floor"]),
    "one-step": (Workload(1, 1, 1), [*COMMON, "mini-swe-agent", "inspect"]),
}
# A contender's time is divided by that of these. Any other is a peer, which is compared with ours.
COMPARED_WITH = {
    PLAIN: ["floor", "earlier"],
    GRADED: ["floor", "earlier, graded", BUBBLEWRAP],
    **{name: ["floor"] for name in (BUBBLEWRAP, *EARLIER)},
    "floor": [],
}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def race(bench: Bench, workload: Workload, runs: dict[str, int]) -> None:
    """`runs` says how often each contender runs."""
    workload = replace(
        workload, rollouts=bench.scaled(workload.rollouts), at_once=bench.scaled(workload.at_once)
    )
    samples: dict[str, list[Measurement]] = {name: [] for name in runs}
    if BUBBLEWRAP in runs:  # Docker has the image unpacked already, and this does the same for bubblewrap.
        bench.run(BUBBLEWRAP, Workload(1, 1, 1))
    for turn in range(max(runs.values())):
        for name in (name for name, count in runs.items() if turn < count):
            samples[name].append(bench.run(name, workload))
            print(f"  ({name}: {samples[name][-1].seconds:.2f} s)", file=sys.stderr)
    medians = {name: median(m.seconds for m in taken) for name, taken in samples.items()}
    print(f"{'':22}   median   least    most  processor   machine   memory  at once  times that of")
    for name, taken in samples.items():
        seconds = [m.seconds for m in taken]
        others = [other for other in COMPARED_WITH.get(name, [*OURS, BUBBLEWRAP]) if other in medians]
        ratios = "; ".join(f"{other} {medians[name] / medians[other]:.2f}" for other in others)
        cut = "" if all(m.finished for m in taken) else "  (stopped unfinished)"
        print(
            f"{name:22} {medians[name]:6.2f} s {min(seconds):7.2f} {max(seconds):7.2f} "
            f"{median(m.processor for m in taken):8.2f} s {median(m.machine for m in taken):7.2f} s "
            f"{max(m.megabytes for m in taken):5.0f} MB {min(m.most_at_once for m in taken):8}  {ratios}{cut}"
        )


def runs_of(race_name: str, arguments: argparse.Namespace) -> dict[str, int]:
    """The contenders that the flags leave in this race, and how often each runs."""
    runs = {
        name: arguments.runs if name in COMPARED_WITH or arguments.peer_runs is None else arguments.peer_runs
        for name in RACES[race_name][1]
        if name in (arguments.only or CONTENDERS) and (arguments.earlier or name not in EARLIER)
    }
    return {name: count for name, count in runs.items() if count > 0}


def install(contenders: set[str], arguments: argparse.Namespace) -> None:
    for name in {CONTENDERS[name].peer for name in contenders} & peers.PEERS.keys():
        peers.install(peers.PEERS[name], arguments.peers / name)
    if arguments.earlier:
        peers.install(peers.earlier(arguments.earlier.resolve()), arguments.peers / "earlier")
    # The others were compiled as they were installed.
    compileall.compile_dir(Path(mimoagent.__file__).parent, quiet=1)


def enter_namespace() -> None:
    """Starts this script again where there is no route out."""
    if os.environ.get("MIMOAGENT_BENCHMARK_ISOLATED") != "1":
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        env = os.environ | {"MIMOAGENT_BENCHMARK_ISOLATED": "1"}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], env)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def parse_arguments() -> argparse.Namespace:
    names = [*RACES, *alone.MEASURES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("workloads", nargs="*", default=names, metavar="WORKLOAD", help=f"of {', '.join(names)}; default all")
    add("--runs", type=int, default=5, help="of each contender")
    add("--peer-runs", type=int, help="of each peer, if another number; 0 leaves the peers out")
    add("--only", action="append", choices=CONTENDERS, help="a contender to keep; may be repeated")
    add("--earlier", type=Path, metavar="CHECKOUT", help="an earlier mimoagent, to run beside this one")
    add("--scale", type=float, default=1, help="multiplies the rollouts and rows, for a quick try")
    add("--patience", type=float, default=600, help="seconds after which a run is stopped")
    cache = platformdirs.user_cache_path("mimoagent-benchmark")
    add("--peers", type=Path, default=cache, help="the folder in which the peers are installed")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if set(arguments.only or ()) & set(EARLIER) and not arguments.earlier:
        parser.error("the contender `earlier` needs --earlier")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    entrants = {name: runs_of(name, arguments) for name in arguments.workloads if name in RACES}
    if "MIMOAGENT_BENCHMARK_ISOLATED" not in os.environ:
        install({name for runs in entrants.values() for name in runs}, arguments)
    enter_namespace()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sys.stdout.reconfigure(line_buffering=True)
    bench = Bench(
        arguments.peers.resolve(), arguments.patience, arguments.scale, has_earlier=bool(arguments.earlier)
    )
    with closing(bench):
        for name in arguments.workloads:
            print(f"\n## {name}")
            if name not in RACES:
                alone.MEASURES[name](bench, arguments.runs)
            elif entrants[name]:
                race(bench, RACES[name][0], entrants[name])
            else:
                print("None of the chosen contenders runs this workload.")


if __name__ == "__main__":
    main()
