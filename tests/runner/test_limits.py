"""Starting, running, grading and teardown overlap, each within its limit."""

import asyncio
import resource
from collections import Counter, defaultdict

import pytest

from mimoagent import Agent, AgentResult, Dataset, Grade, InputError, RolloutPool, run_rollouts_async
from mimoagent.environments.local import LocalEnvironment
from mimoagent.errors import InconclusiveError, SandboxWreckedError
from mimoagent.testing import ScriptedModel
from tests.support.runs import SOLVE, arguments, cli, config, lines, task

pytestmark = pytest.mark.timeout(60)
STAGES = ("setup", "agent", "grade", "stop")


class Stages:
    """A backend, an agent and a dataset that count who is in which stage, and stay there while it is shut."""

    def __init__(self, model):
        self.now, self.most, self.entered = Counter(), Counter(), Counter()
        self.gates = defaultdict(asyncio.Event)
        self.sandboxes = []
        stages = self

        class Counted(LocalEnvironment):
            async def start(self):
                stages.sandboxes.append(self)
                stages.count("live", 1)
                await super().start()

            async def stop(self):
                await stages.go_through("stop")
                await super().stop()
                stages.count("live", -1)

        class Working(Agent):
            async def run(self, task):
                await stages.go_through("agent")
                await self.context.environment.execute("true")
                return AgentResult()

        class Graded(Dataset):
            async def setup(self, environment):
                await stages.go_through("setup")

            async def grade(self, environment, new_sandbox):
                await stages.go_through("grade")
                return Grade(1)

        self.dataset = Graded
        self.config = config(model, {"environment_class": Counted}, type=Working)

    def count(self, stage, change):
        self.now[stage] += change
        self.entered[stage] += change > 0
        self.most[stage] = max(self.most[stage], self.now[stage])

    async def go_through(self, stage):
        self.count(stage, 1)
        try:
            await self.gates[stage].wait()
            await asyncio.sleep(0.01)
        finally:
            self.count(stage, -1)

    def open(self, *, but=None):
        for stage in STAGES:
            if stage != but:
                self.gates[stage].set()

    async def settle_at(self, **entered):
        """These counts are reached, and not passed."""
        while any(self.entered[stage] < number for stage, number in entered.items()):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        assert {stage: self.entered[stage] for stage in entered} == entered

    async def as_run(self, count, **options):
        row = task(dataset_type=self.dataset)
        return await run_rollouts_async(self.config, [row], num_rollouts=count, **options)

    async def as_pool(self, count, **options):
        async with RolloutPool(self.config, **options) as pool:
            return (await pool.run(task(dataset_type=self.dataset), num_rollouts=count)).results


@pytest.fixture(scope="module")
def model():
    with ScriptedModel([SOLVE]) as served:
        yield served


@pytest.fixture
def stages(model):
    return Stages(model)


@pytest.fixture(params=["as_run", "as_pool"])
def start(request, stages):
    return lambda count, **options: asyncio.create_task(getattr(stages, request.param)(count, **options))


async def finish(stages, running):
    stages.open()
    results = await running
    assert [result.reward for result in results] == [1] * len(results)
    assert stages.now["live"] == 0
    return results


@pytest.mark.parametrize(
    ("options", "live"),
    [
        ({"workers": 1}, 1),
        ({"workers": 1, "max_sandboxes": 2}, 2),
        ({"workers": 2}, 4),
        ({"workers": 2, "max_sandboxes": 2}, 2),
        ({"workers": 2, "max_sandboxes": 9}, 4),
        ({"workers": 2, "max_sandboxes": 9, "max_starting": 3}, 5),
    ],
)
async def test_a_bounded_number_of_sandboxes_is_set_up_while_agents_work(stages, start, options, live):
    stages.open(but="agent")
    running = start(8, **options)
    await stages.settle_at(live=live, setup=live, agent=options["workers"])
    await finish(stages, running)
    assert stages.most["agent"] == options["workers"]
    assert stages.most["live"] <= options.get("max_sandboxes", live)


async def test_grading_holds_no_worker(stages, start):
    stages.open(but="grade")
    running = start(8, workers=2, max_sandboxes=5)
    await stages.settle_at(agent=5, grade=2, live=5)
    await finish(stages, running)
    assert (stages.most["grade"], stages.most["live"]) == (2, 5)


async def test_a_result_does_not_wait_for_its_teardown_but_the_run_does(stages, tmp_path):
    stages.open(but="stop")
    running = asyncio.create_task(stages.as_run(3, workers=1, max_sandboxes=3, output=tmp_path))
    await stages.settle_at(stop=3)
    assert [line["reward"] for line in lines(tmp_path)] == [1, 1, 1]
    assert not running.done()
    await finish(stages, running)


async def test_a_sandbox_counts_until_it_is_gone(stages, start):
    stages.open(but="stop")
    running = start(5, workers=2, max_sandboxes=2)
    await stages.settle_at(stop=2, live=2)
    await finish(stages, running)
    assert stages.most["live"] == 2


@pytest.mark.parametrize(("stage", "count"), [("setup", 2), ("agent", 2), ("grade", 2), ("stop", 4)])
async def test_repeated_cancellation_in_any_stage_waits_for_every_teardown(stages, start, stage, count):
    for earlier in STAGES[: STAGES.index(stage)]:
        stages.gates[earlier].set()
    running = start(8, workers=2)
    await stages.settle_at(**{stage: count})
    for _ in range(3):
        running.cancel()
        await asyncio.sleep(0.03)
    assert not running.done()
    stages.open()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert stages.now["live"] == 0


async def test_the_wait_for_a_worker_is_not_on_the_agents_clock(stages):
    class Hurried(Agent):
        async def run(self, task):
            with self.context.budget.paused():
                await stages.go_through("agent")
            await asyncio.sleep(0)  # a clock that had run out would strike here
            with self.context.budget.model_call():
                return AgentResult()

    stages.config["agent"] = {"type": Hurried, "time_limit": 1}
    stages.open(but="agent")
    running = asyncio.create_task(stages.as_run(2, workers=1, max_sandboxes=2))
    await stages.settle_at(setup=2, agent=1)
    await asyncio.sleep(1.1)
    assert [result.exit_status for result in await finish(stages, running)] == ["Idle - Pass"] * 2


async def test_a_sandbox_that_breaks_while_it_waits_is_replaced_and_costs_no_reward(stages):
    async def wrecked(*_, **__):
        raise SandboxWreckedError("the sandbox ran out of memory")

    stages.open(but="agent")
    running = asyncio.create_task(stages.as_run(2, workers=1, max_sandboxes=2))
    await stages.settle_at(setup=2, agent=1)
    stages.sandboxes[1].execute = wrecked
    assert [result.attempts for result in await finish(stages, running)] == [1, 2]


async def test_controls_keep_within_the_bound_and_find_room(stages, start):
    class Unclear(stages.dataset):
        async def grade(self, environment, new_sandbox):
            raise InconclusiveError("no report", cause="no_report")

    stages.dataset = Unclear
    stages.open()
    results = await start(5, workers=2, max_sandboxes=2)
    assert [result.error_cause for result in results] == ["no_report"] * 5
    assert 6 <= stages.entered["live"] <= 10  # Those that fail together share a control.
    assert (stages.most["live"], stages.now["live"]) == (2, 0)


async def test_fewer_sandboxes_than_workers_are_refused(start):
    with pytest.raises(InputError, match="--max-sandboxes 2 is below --workers 3"):
        await start(1, workers=3, max_sandboxes=2)


@pytest.mark.parametrize(("hard", "warned"), [(4096, False), (200, True)])
def test_the_descriptor_limit_is_raised_or_else_named(tmp_path, model, hard, warned):
    row = task(test_command='test "$(ulimit -Sn)" -gt 40')
    done = cli(
        *arguments(tmp_path, config(model), [row]),
        *("-w", 16, "--num-rollouts", 16),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, hard)),
    )
    assert [line["reward"] for line in lines(tmp_path / "out")] == [1] * 16
    assert ("16 sandboxes need at least 224 open files" in done.stderr) == warned
