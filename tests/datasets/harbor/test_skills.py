"""A task's skills, with a native agent and real CLIs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent import run_rollouts
from mimoagent.agents.skills import Skill, description_in, with_listing
from mimoagent.testing import ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.agents.blackbox.support import need_cli
from tests.support import engines, runs
from tests.support.tasks import harbor_task


def first_request(tmp_path, agent, image):
    """With no Dockerfile and no workdir, the files of environment/ go to the image's root."""
    places = {"skills": "sorting", "root/.claude/skills": "knitting", "root/.agents/skills": "baking"}
    files = {
        f"environment/{place}/{name}/SKILL.md": f"---\nname: {name}\ndescription: All about {name}.\n---\n"
        for place, name in [*places.items(), ("root/.codex/skills", "sorting")]
    }
    settings = f'docker_image = "{image}"\nskills_dir = "/skills"'
    folder = harbor_task(tmp_path, image=None, environment=settings, files=files)
    with ScriptedModel(lambda request: "Done.") as model:
        [result] = run_rollouts(runs.config(model, engines.docker_block(), type=agent), folder, retries=0)
    assert result.reward == 0, result.error
    return model.requests[0]


def test_a_native_agent_is_told_of_those_in_skills_dir_and_in_the_usual_homes(tmp_path, busybox):
    task = text_of(first_request(tmp_path, "default", busybox).messages[-1])
    assert [line for line in task.splitlines() if "All about" in line] == [
        "- baking (/root/.agents/skills/baking/SKILL.md): All about baking.",
        "- knitting (/root/.claude/skills/knitting/SKILL.md): All about knitting.",
        "- sorting (/skills/sorting/SKILL.md): All about sorting.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode", "pi"])
def test_a_cli_offers_each_once_and_in_its_own_way_if_it_has_one(tmp_path, agent):
    need_cli(agent)
    request = json.dumps(first_request(tmp_path, agent, "testbed/debian").body)
    assert [request.count(f"All about {name}.") for name in ("sorting", "knitting", "baking")] == [1, 1, 1]
    assert ("These skills are installed" in request) == (agent == "pi")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff---\ndescription: >\n  Two\n  lines.\n---\n", "Two lines."),
        ("---\ndescription: Use when: it rains\n---\n", "Use when: it rains"),
        ("---\ndescription: no\n---\n", "no"),
        ("---\ndescription: [a]\n---\n", ""),
        ("# Only a body\ndescription: none\n", ""),
    ],
)
def test_descriptions_as_people_write_them(text, expected):
    assert description_in(text) == expected


@given(st.text("description: \n-[]{}&*!|>'\"a\x01"))
def test_any_front_matter_gives_one_line(text):
    assert "\n" not in description_in(f"---\ndescription: {text}\n---\n")


def test_a_task_with_images_gets_the_listing_as_a_further_part():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    turn = with_listing({"role": "user", "content": [image]}, [Skill("/s/a", "")])
    assert (turn["content"][0], turn["content"][1]["text"].splitlines()[-1]) == (image, "- a (/s/a/SKILL.md)")
