"""What templates see, and the warnings about what they do not."""

import pytest

from mimoagent import load_config
from mimoagent.agents.default import DefaultAgent
from mimoagent.agents.template_check import template_warnings
from mimoagent.agents.templates import names_in
from mimoagent.testing import ScriptedModel
from tests.support.agents import play
from tests.support.runs import LOCAL, task

MODEL = {"model_name": "m"}
ROWS = [{"hint": "a", "rare": "b", "null": None}, {"hint": "c"}]


def warnings(agent, **blocks):
    return list(
        template_warnings(load_config({"agent": agent, "environment": LOCAL, "model": MODEL, **blocks}), ROWS)
    )


def test_a_rows_fields_are_values(tmp_path):
    row = task(hint="{{ 7 * 7 }}", items="apples", missing=None)
    template = "{{ row.hint }} {{ row.items }} {{ row.missing | default('-') }}"
    assert play(tmp_path, [], row=row, system_template=template).said("system") == ["{{ 7 * 7 }} apples -"]


def test_a_template_gets_the_settings_of_each_block_without_their_secrets(tmp_path):
    template = "{{ step_limit }} {{ environment_class }} {{ model_name }} {{ api_key }}{{ prices }}."
    assert play(tmp_path, [], step_limit=7, system_template=template).said("system") == [
        "7 local scripted ***."
    ]


class WithHalfTheSteps(DefaultAgent):
    def template_variables(self):
        variables = super().template_variables()
        return variables | {"half": variables["step_limit"] // 2}


def test_a_subclass_finds_the_settings_among_the_variables(tmp_path):
    keys = {"type": f"{__name__}.WithHalfTheSteps", "step_limit": 8, "system_template": "{{ half }}"}
    assert play(tmp_path, [], **keys).said("system") == ["4"]


def test_a_setting_may_have_a_name_that_jinja_has_too():
    assert "namespace" in names_in("{% if task %}{{ namespace }}{% endif %}")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{hnit}}", "no variable `hnit`"),
        ("{{ tsak.strip() }}", "`tsak`, so it is empty (did you mean `task`?)"),
        ("{% if hnit %}x{% endif %}", "`hnit`"),
        ("{% for x in hnit %}{{ x }}{% endfor %}", "`hnit`"),
        ("{{ task | default(hnit) }}", "`hnit`"),
        ("{{ instructions }}", "`instructions`"),
        ("{{ row.hnit }}", "`row.hnit` is empty (did you mean `hint`?)"),
        ("{{ row['hnit'].x }}", "`row.hnit`"),
        ("{% if row.hnit %}x{% endif %}", "`row.hnit`"),
        ("{{ row.null }}", "`row.null`"),
        ("{{ row.rare }}", "`row.rare` is empty for 1 of 2 rows"),
    ],
)
def test_what_a_template_will_not_get_is_named(template, expected):
    [warning] = warnings({"system_template": template})
    assert warning.startswith("agent.system_template: ") and expected in warning


@pytest.mark.parametrize(
    "template",
    [
        "{{ cwd }} {{ step_limit }} {{ model_name }} {{ environment_class }} {{ row.hint.upper() }}",
        "{% if a is defined %}{{ a }}{% endif %}{{ b | default('') }}{{ c.d | d }}{{ row.e | default(1) }}",
        "{% if row.rare %}{{ row.rare }}{% endif %}{{ row.get('x') }}{{ row[task] }}",
        "{% if task %}{% set a = 1 %}{% endif %}{{ a }}{% for n in range(2) %}{{ loop.index }}{% endfor %}",
        "{% for row in tools %}{{ row.tool }}{% endfor %}{% raw %}{{ hnit }}{% endraw %}",
    ],
)
def test_a_sound_template_gets_no_warning(template):
    assert warnings({"system_template": template}) == []


def test_every_template_of_a_config_is_checked():
    agent = {
        "instance_template": "{{ task }}{{ a }}",
        "compaction_summary_template": "{{ instructions }}{{ a }}",
        "wrap_up_hint_template": "{{ a }}",
        "subagents": {"explore": {"system_template": "{{ cwd }}{{ a }}"}},
    }
    user = {"model": MODEL, "followup_prompt_template": "{{ round }}{{ query_file }}{{ a }}"}
    assert sorted(warning.partition(":")[0] for warning in warnings(agent, user_agent=user)) == [
        "agent.compaction_summary_template",
        "agent.instance_template",
        "agent.subagents.explore.system_template",
        "agent.wrap_up_hint_template",
        "user_agent.followup_prompt_template",
    ]


def test_the_declared_variables_are_those_that_templates_get(tmp_path):
    names = ["task", "row", "cwd", "has_sandbox", "tool_names"]
    of_user = [*names, "trajectory_files", "workspace_dir", "query_file", "round", "rounds"]
    agent, user = ({"system_template": "|".join(f"{{{{ {n} }}}}" for n in ns)} for ns in (names, of_user))
    assert warnings(agent, user_agent={"model": MODEL, **user}) == []
    with ScriptedModel([]) as model:
        played = play(tmp_path, [], blocks={"user_agent": {"model": model.config(), **user}}, **agent)
    for segment in ("main", "user_agent"):
        assert all(played.said("system", segment)[0].split("|"))


def test_a_run_begins_with_the_warning(tmp_path, caplog):
    play(tmp_path, [], system_template="{{hnit}}")
    assert "agent.system_template: there is no variable `hnit`" in caplog.text
