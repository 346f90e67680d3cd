"""A task's steps, each with the task's settings filled in, and the rules by which their rewards combine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from mimoagent.datasets.folders.files import read_instruction
from mimoagent.datasets.folders.manifest import Healthcheck, Manifest, StepTable, Verifier
from mimoagent.datasets.harbor import compose
from mimoagent.grading.grade import Grade

RECIPES = ("Dockerfile", compose.FILE)


@dataclass(frozen=True, slots=True)
class Step:
    """A task without `[[steps]]` has one, with no name. Its parts are folders, relative to the task's."""

    name: str
    instruction: str
    manifest: Manifest = field(repr=False)
    """As a task of this step alone would have it."""
    tests: tuple[str, ...]
    """They go to /tests, each over the one before."""
    solution: str
    bundle: str | None
    """Set if the verifier has an image of its own, which holds /tests already: the part that describes it."""
    verifier_image: str | None
    workdir: str | None = None
    healthcheck: Healthcheck | None = None
    min_rewards: Mapping[str, float] = field(default_factory=dict)

    def is_passed(self, rewards: Mapping[str, float]) -> bool:
        """Whether the next step may follow. A score that is missing falls short."""
        return all(name in rewards and rewards[name] >= least for name, least in self.min_rewards.items())


def read_steps(folder: Path, manifest: Manifest) -> tuple[Step, ...]:
    if manifest.steps:
        return tuple(_read_step(folder, manifest, table) for table in manifest.steps)
    bundle, image = _bundle(folder, manifest.verifier, {"tests": manifest.verifier})
    return (Step("", read_instruction(folder), manifest, ("tests",), "solution", bundle, image),)


def combine(strategy: str | None, graded: Sequence[tuple[Step, Grade]]) -> Grade:
    """As in Harbor, the mean is over the steps that were reached, and counts a missing score as 0."""
    step, last = graded[-1]
    if not step.name:
        return last
    counted = [last] if strategy == "final" else [grade for _, grade in graded]
    names = dict.fromkeys(name for grade in counted for name in grade.extra["rewards"])
    rewards = {name: fmean(grade.extra["rewards"].get(name, 0) for grade in counted) for name in names}
    output = "\n".join(f"== {step.name}: {grade.reward:g}\n{grade.output}" for step, grade in graded)
    extra = {**last.extra, "rewards": rewards, "steps": summary(graded)}
    return Grade(rewards.get("reward", fmean(grade.reward for grade in counted)), output, extra)


def summary(graded: Sequence[tuple[Step, Grade]]) -> list[dict[str, object]]:
    return [{"name": step.name, "reward": grade.reward, **grade.extra} for step, grade in graded]


def _read_step(folder: Path, task: Manifest, table: StepTable) -> Step:
    home = f"steps/{table.name}"
    verifier = _inherit(task.verifier, table.verifier)
    agent = task.agent.model_copy(update={key: value for key, value in table.agent if value})
    settings = {"agent": agent, "verifier": verifier, "artifacts": [*task.artifacts, *table.artifacts]}
    least = table.min_reward
    return Step(
        table.name,
        read_instruction(folder, f"{home}/instruction.md"),
        task.model_copy(update={**settings, "steps": []}),
        tuple(part for part in ("tests", f"{home}/tests") if (folder / part).exists()),
        f"{home}/solution" if (folder / home / "solution").exists() else "solution",
        *_bundle(folder, verifier, {f"{home}/tests": table.verifier, "tests": task.verifier}),
        workdir=f"{home}/workdir" if (folder / home / "workdir").exists() else None,
        healthcheck=table.healthcheck,
        min_rewards={"reward": least} if isinstance(least, float) else least or {},
    )


def _inherit(task: Verifier, step: Verifier) -> Verifier:
    own = {key: getattr(step, key) for key in step.model_fields_set}
    own |= {"env": task.env | step.env, "collect": [*task.collect, *step.collect]}
    if step.environment_mode == "shared":
        own["environment"] = None
    elif step.environment:
        own["environment_mode"] = "separate"
    return task.model_copy(update=own)


def _bundle(
    folder: Path, verifier: Verifier, levels: Mapping[str, Verifier]
) -> tuple[str | None, str | None]:
    """The first level that names an image for a separate verifier, or has a recipe for one."""
    for part, level in levels.items() if verifier.separate else ():
        image = level.environment and level.environment.docker_image
        if image or any((folder / part / name).is_file() for name in RECIPES):
            return part, image or None
    return None, None
