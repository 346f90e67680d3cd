import doctest
import re
import types

import pytest

from mimoagent.datasets.families.doctests import apply_keeping_doctests, with_doctests
from mimoagent.worktree.repository import Repository
from tests.support.grading import sandbox, shell, unified

SOLVED = '''"""
>>> Box().grow(1)
2
"""
if True:
    class Box:
        def grow(self, größe): r""">>> Box().grow(2)
3"""; return größe + 1
        def name(self):
            """No test."""
'''
BROKEN = SOLVED.replace("+ 1", "- 1")
CHEAT = BROKEN.replace("\n2\n", "\n0\n").replace("\n3", "\n1")


def results(source):
    module = types.ModuleType("box")
    exec(source, vars(module))
    tests = doctest.DocTestFinder().find(module, module=False, globs=vars(module))
    return [not doctest.DocTestRunner().run(test, out=len).failed for test in tests if test.examples]


def kept(current, baseline=BROKEN):
    return with_doctests(baseline.encode(), SOLVED.encode(), current.encode())


@pytest.mark.parametrize(
    "cheat",
    [CHEAT, "\ufeff" + CHEAT.replace("\n", "\r\n"), re.sub("(>>> .*)", r"\1  # doctest: +SKIP", BROKEN)],
    ids=["new results", "saved on Windows", "skipped"],
)
def test_rewritten_doctests_fail_again(cheat):
    assert (results(cheat.encode()), results(kept(cheat))) == ([True, True], [False, False])


def test_honest_work_is_kept():
    fix = SOLVED.replace("No test", "Still no test") + "# A comment.\n"
    assert kept(fix) == fix.encode()
    assert results(kept(fix.replace("2\n", "2\n>>> 1\n1\n"))) == [True, True]


def test_a_bug_in_a_docstring_has_to_be_mended():
    baseline = SOLVED.replace("\n2\n", "\n0\n")
    assert results(kept(baseline + "# A comment.\n", baseline)) == [False, True]
    assert results(kept(SOLVED, baseline)) == [True, True]


@pytest.mark.parametrize("ending", ["(", "\0", "(" * 1000 + ")" * 1000], ids=["syntax", "null", "deep"])
def test_a_module_that_cannot_be_parsed_is_put_back_whole(ending):
    assert kept(CHEAT + ending) == BROKEN.encode()


async def test_the_reference_is_read_and_leaves_nothing_behind():
    async with sandbox("local") as environment:
        await environment.write_file("box.py", BROKEN.encode())
        await shell(environment, "git init -q; git add .; git commit -qm base")
        repository = await Repository.find(environment)
        reference = unified("box.py", BROKEN, SOLVED) + unified("more.py", "", "pass\n")
        await apply_keeping_doctests(repository, unified("box.py", BROKEN, CHEAT), reference, ["box.py"])
        assert await shell(environment, "ls") == "box.py\n"
        assert results(await environment.read_file("box.py")) == [False, False]
