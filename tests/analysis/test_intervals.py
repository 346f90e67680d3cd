"""The estimates against SciPy and closed forms, and their intervals against a known truth."""

import itertools
import math
import random
from collections import Counter

import pytest
from scipy import special
from scipy import stats as scipy

from mimoagent.analysis import groups, intervals
from mimoagent.analysis.comparison import Side, compare
from mimoagent.analysis.runs import Manifest
from tests.analysis.support import results

TRIALS = 1000


def test_students_quantile():
    for freedom in [*range(1, 60), 500, 50_000]:
        assert intervals.t_quantile(freedom) == pytest.approx(scipy.t.ppf(0.975, freedom), abs=2e-5)


@pytest.mark.parametrize(
    ("passed", "tasks"), [(0, 2), (1, 2), (0, 20), (1, 20), (7, 20), (20, 20), (351, 500)]
)
@pytest.mark.parametrize("copies", [1, 8])
def test_a_rate_has_wilsons_interval_which_copies_of_a_rollout_do_not_narrow(passed, tasks, copies):
    rate, interval = groups.rate([(copies, copies)] * passed + [(0, copies)] * (tasks - passed))
    assert rate == passed / tasks
    assert interval == pytest.approx(scipy.binomtest(passed, tasks).proportion_ci(method="wilson"))


def test_a_rate_is_never_surer_than_its_rollouts_allow():
    assert groups.rate([(2, 4)] * 10)[1] == pytest.approx(
        scipy.binomtest(20, 40).proportion_ci(method="wilson")
    )


def test_partial_rewards_have_students_interval_over_the_tasks_means():
    rewards = {"a": [0.2, 0.4], "b": [0.9, 0.5], "c": [0.1, 0.6], "d": [1, 0.25], "e": [0.5, 0.5]}
    mean, interval = groups.mean_reward(groups.tally(results(rewards)).values())
    assert mean == pytest.approx(0.495)
    expected = scipy.ttest_1samp([sum(group) / 2 for group in rewards.values()], 0).confidence_interval()
    assert interval == pytest.approx(expected)


def test_the_standard_error_of_unequal_groups():
    # The mean is 6 / 6, so the residuals are 2, -1 and -1.
    margin = scipy.t.ppf(0.975, 2) * math.sqrt(3 / 2 * 6) / 6
    assert intervals.mean_interval({(3, 1): 1, (1, 2): 1, (2, 3): 1}) == pytest.approx(
        (1 - margin, 1 + margin)
    )


def test_pass_at_k_is_the_share_of_subsets_with_a_pass():
    for passed, k in itertools.product(range(7), range(1, 7)):
        subsets = list(itertools.combinations([1] * passed + [0] * (6 - passed), k))
        assert groups.pass_at_k(Counter({(6, passed): 1}))[k] == (
            pytest.approx(sum(map(any, subsets)) / len(subsets)),
            None,
        )
    assert groups.pass_at_k(Counter({(2000, 3): 1}))[500][0] == pytest.approx(
        scipy.hypergeom.sf(0, 2000, 3, 500)
    )


def test_the_paired_interval_is_scipys_with_two_tasks_added():
    changes = [0.25, 0, -0.5, 0.75, 0, 0.5]
    expected = scipy.ttest_1samp([*changes, 0.5, -0.5], 0).confidence_interval()
    assert intervals.paired_interval(changes) == pytest.approx(expected)


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (4, 0), (8, 0), (12, 6), (20, 5)])
def test_the_paired_verdict_agrees_with_the_exact_sign_test(gained, lost):
    low, high = intervals.paired_interval([1] * gained + [-1] * lost + [0] * (100 - gained - lost))
    assert high > 0
    assert (low > 0) == (gained > 0 and scipy.binomtest(gained, gained + lost).pvalue < 0.05)


def test_the_unpaired_interval_squares_and_adds_two_of_wilsons():
    before, after = (
        scipy.binomtest(*counts).proportion_ci(method="wilson") for counts in [(48, 80), (56, 70)]
    )
    assert intervals.unpaired_interval(0.6, before, 0.8, after) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def coverage(trial):
    """How often `trial`'s interval holds its truth."""
    generator = random.Random(8)
    drawn = (trial(generator) for _ in range(TRIALS))
    return sum(low <= truth <= high for (low, high), truth in drawn) / TRIALS


def passes(generator, chance, rollouts):
    return sum(generator.random() < chance for _ in range(rollouts))


# Tasks, rollouts of each, and the beta distribution of a task's chance to pass.
POPULATIONS = [
    (15, 4, 0.5, 0.5),
    (50, 1, 1, 2),
    (50, 8, 0.3, 0.3),
    (60, 4, 0.3, 3),
    (40, 8, 5, 5),
    (100, 4, 4, 0.4),
]


@pytest.mark.parametrize(("tasks", "rollouts", "a", "b"), POPULATIONS)
def test_coverage_of_the_pass_rate_when_errors_leave_groups_unequal(tasks, rollouts, a, b):
    def trial(generator):
        sizes = [passes(generator, 0.9, rollouts) for _ in range(tasks)]
        return groups.rate((passes(generator, generator.betavariate(a, b), n), n) for n in sizes)[1], a / (
            a + b
        )

    assert 0.93 <= coverage(trial) <= 0.98


@pytest.mark.parametrize(("tasks", "rollouts", "a", "b"), POPULATIONS[:-1])
def test_coverage_of_pass_at_k(tasks, rollouts, a, b):
    k = max(1, rollouts // 2)

    def trial(generator):
        shapes = Counter(
            (rollouts, passes(generator, generator.betavariate(a, b), rollouts)) for _ in range(tasks)
        )
        return groups.pass_at_k(shapes)[k][1], 1 - special.beta(a, b + k) / special.beta(a, b)

    assert 0.93 <= coverage(trial) <= 0.98


def test_ignoring_the_tasks_would_not_cover():
    def trial(generator):
        passed = sum(passes(generator, generator.betavariate(0.3, 0.3), 8) for _ in range(50))
        return intervals.rate_interval({(1, 1): passed, (0, 1): 400 - passed}, 400), 0.5

    assert coverage(trial) < 0.7


def test_coverage_of_partial_rewards():
    def trial(generator):
        levels = [generator.betavariate(2, 3) for _ in range(25)]
        tasks = [
            groups.Tally(rewarded=2, reward=level * (generator.random() + generator.random()), partial=True)
            for level in levels
        ]
        return groups.mean_reward(tasks)[1], 0.2

    assert 0.93 <= coverage(trial) <= 0.98


@pytest.mark.parametrize(
    ("paired", "rollouts", "gain"),
    [(True, 1, 0), (True, 1, 0.2), (True, 3, 0), (True, 3, 0.2), (False, 2, 0.2)],
)
def test_coverage_of_a_difference(paired, rollouts, gain):
    def trial(generator):
        def side(prefix, chances):
            rewards = {
                f"{prefix}{n}": [passes(generator, chance, 1) for _ in range(rollouts)]
                for n, chance in enumerate(chances)
            }
            return Side(prefix, results(rewards), Manifest())

        first, second = ([generator.betavariate(0.5, 0.5) for _ in range(40)] for _ in range(2))
        better = [chance + gain * (1 - chance) for chance in (first if paired else second)]
        found = compare(side("a", first), side("a" if paired else "b", better)).pass_at_1
        assert found.paired == paired
        return found.interval, gain / 2

    assert 0.93 <= coverage(trial) <= 0.98
