"""SWE-bench-Live, whose rows give their test commands, and outside Python their parser's source too."""

from pydantic import Field

from mimoagent.datasets.families import runners
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.marks import image_for
from mimoagent.datasets.families.plan import (
    F2P,
    NOT_FAILING,
    P2P,
    PASSING,
    VERSION_4,
    Plan,
    Rule,
    SandboxParser,
)
from mimoagent.datasets.families.row import Commands, ListedRow, TestPatch
from mimoagent.datasets.families.script import make_script
from mimoagent.errors import InputError
from mimoagent.worktree.patches import touched_paths

_OTHER_LANGUAGES = Rule({F2P: PASSING, P2P: NOT_FAILING})
_CALL_PARSER = """
import io, json, sys
source, log, result = sys.argv[1:]
names = {"__name__": "log_parser"}
exec("import json, re", names)
exec(io.open(source, "rb").read(), names)
found = names["parser"](io.open(log, encoding="utf-8", errors="replace").read())
statuses = {"pass": "PASSED", "skip": "SKIPPED"}
tests = [{"name": name, "status": statuses.get(str(found[name]).lower()[:4], "FAILED")} for name in found]
with open(result, "w") as file:
    json.dump({"tests": tests}, file)
"""


class LiveRow(ListedRow):
    test_patch: TestPatch
    test_cmds: Commands = Field(min_length=1)
    rebuild_cmds: Commands = ""
    print_cmds: Commands = ""
    log_parser: str = "pytest"


class SWEBenchLive(Family):
    Row = LiveRow
    row: LiveRow

    def make_plan(self) -> Plan:
        row = self.row
        named = runners.BY_RUNNER.get(row.log_parser.lower())
        if not named and "def parser" not in row.log_parser:
            raise InputError(
                f"log_parser must define parser(log), or be one of {', '.join(runners.BY_RUNNER)}"
            )
        files = {"call.py": _CALL_PARSER, "source.py": row.log_parser}
        own = SandboxParser(files, '"$T/call.py" "$T/source.py" "$T/log" "$T/out/tests.json"')
        # With print_cmds, the log is what they print, and not what the tests do.
        building, logged = (row.test_cmds, row.print_cmds) if row.print_cmds else ("", row.test_cmds)
        return Plan(
            image=row.own_image or image_for("starryzhang", row.instance_id),
            test_paths=touched_paths(row.test_patch),
            script=make_script(logged, test_patch=row.test_patch, after=[row.rebuild_cmds, building]),
            parser=named or own,
            tests=row.listed,
            rule=VERSION_4 if named else _OTHER_LANGUAGES,
        )
