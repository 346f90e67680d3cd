import json

import pytest

from mimoagent import load_tasks
from mimoagent.datasets.skipping import Skipped
from mimoagent.errors import InputError
from tests.support.runs import task

ROWS = [task("good"), task("empty", problem_statement=""), task("blank", problem_statement=" ")]
NO_STATEMENT = "needs a problem_statement, queries or a user_message"


def test_the_error_names_the_flag():
    with pytest.raises(InputError, match=r"'empty' needs(.|\n)*--skip-invalid"):
        load_tasks(ROWS)


@pytest.mark.parametrize(("selection", "skipped"), [({}, ["empty", "blank"]), ({"slice": "2"}, ["empty"])])
def test_selected_rows_are_skipped_with_a_common_cause(selection, skipped):
    tasks = load_tasks(ROWS, skip_invalid=True, **selection)
    assert [each.id for each in tasks] == ["good"]
    assert [(each.instance_id, each.cause) for each in tasks.skipped] == [
        (name, NO_STATEMENT) for name in skipped
    ]


def test_nothing_left_and_a_broken_file_are_still_errors(tmp_path):
    with pytest.raises(InputError, match=f"none of the selected rows is valid.*{NO_STATEMENT}"):
        load_tasks(ROWS[1:], skip_invalid=True)
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROWS[0]) + "\n{broken")
    with pytest.raises(InputError, match=r"rows\.jsonl"):
        load_tasks(tmp_path / "rows.jsonl", skip_invalid=True)


def test_a_cause_leaves_out_the_advice():
    for advice in (". Install it with: pip install x", "; clone x", "\nMore."):
        assert Skipped.because(f"a: needs x{advice}", "a").cause == "needs x"
