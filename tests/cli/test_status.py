from mimoagent import run_rollouts
from mimoagent.cli.summary import result_line, status
from mimoagent.environments.fetching import fetching
from mimoagent.runner.progress import Progress
from mimoagent.testing import ScriptedModel
from tests.analysis.support import result
from tests.support.runs import config, task


def test_the_status_names_what_is_being_pulled():
    seen = []
    with ScriptedModel() as model:
        with fetching("pulling debian"):
            run_rollouts(config(model), [task()], on_progress=lambda now: seen.append((now, [*status(now)])))
        progress, lines = seen[0]
    assert lines[-1] == "pulling debian"
    assert "pulling debian" not in status(progress)


def test_a_reward_just_short_of_a_pass_is_not_rounded_up():
    assert result_line(Progress(), result("t", reward=0.9999999)).endswith("Fail  reward 0.9999999")
