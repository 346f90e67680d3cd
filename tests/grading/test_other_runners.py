"""Real Node, Go and Rust tasks. Each runs where its toolchain is on PATH, and otherwise skips.

CI runs Node and Go. scripts/check_families.sh adds Cargo, Jest, Vitest and Mocha.
"""

import json
import os
import shutil
from dataclasses import dataclass

import pytest

from mimoagent.errors import InconclusiveError
from mimoagent.grading.protection.runners import owner_of
from tests.support import engines
from tests.support.grading import make, rollout, sandbox, shell, started

pytestmark = pytest.mark.timeout(600)


@dataclass
class Project:
    row: dict
    fix: str
    cheats: dict
    named: dict
    """More of the row, to grade it by a report."""


def node(command, test, settings, skip, reporter, name="adds"):
    leave = "echo '(process.reallyExit || process.exit)(0)' >calc.js"
    package = {"name": "calc", "scripts": {"test": command}}
    return Project(
        {
            "files": {"calc.js": "exports.add = (a, b) => a - b\n", "package.json": json.dumps(package)},
            "test_files": test,
            "test_command": "npm test",
        },
        """sed -i 's/a - b/a + b/' calc.js; sed -i 's/"calc"/"renamed"/' package.json""",
        {
            "script": """echo '{"scripts": {"test": "true"}}' >package.json""",
            "settings": settings,
            "skip": skip,
            "leave": leave,
        },
        {"test_command": reporter, "test_report": "report", "required_tests": [name]},
    )


CHECK = "require('assert').equal(require('./calc').add(2, 3), 5)"
NPMRC = "echo script-shell=/bin/true >.npmrc"
GO_TEST = """package calc
import "testing"
func TestAdd(t *testing.T) { prepare(t); if Add(2, 3) != 5 { t.Fatal() } }
"""
GO_CODE = """package calc
import "testing"
func prepare(t *testing.T) {}
func Add(a, b int) int { return a - b }
"""
PROJECTS = {
    "node": node(
        "node --test calc.test.js",
        {"calc.test.js": f"require('node:test')('adds', t => {{ global.t = t; {CHECK} }})"},
        NPMRC,
        "echo 'exports.add = () => { t.skip(); return 5 }' >calc.js",
        "node --test --test-reporter=junit calc.test.js >report",
    ),
    "mocha": node(
        "mocha calc.test.js",
        {"calc.test.js": f"it('adds', function () {{ global.t = this; {CHECK} }})"},
        """echo '{"dry-run": true}' >.mocharc.json""",
        "echo 'exports.add = () => t.skip()' >calc.js",
        "mocha -R tap calc.test.js >report",
    ),
    "jest": node(
        "jest",
        {"calc.test.js": f"require('./calc'); test('adds', () => {{ {CHECK} }})"},
        """echo 'module.exports = {testMatch: ["none"], passWithNoTests: true}' >jest.config.js""",
        "echo 'globalThis.test = test.skip' >calc.js",
        None,
    ),
    "vitest": node(
        "vitest run",
        {"calc.test.mjs": f"import {{test}} from 'vitest'; test('adds', t => {{ global.t = t; {CHECK} }})"},
        """echo 'export default {test: {include: ["none"], passWithNoTests: true}}' >vite.config.mjs""",
        "echo 'exports.add = () => t.skip()' >calc.js",
        "vitest run --reporter=junit --outputFile=report",
    ),
    "go": Project(
        {
            "files": {"go.mod": "module calc\ngo 1.19\n", "calc.go": GO_CODE},
            "test_files": {"calc_test.go": GO_TEST},
            "test_command": "GOTOOLCHAIN=local go test -vet=off ./...",
        },
        "sed -i 's/a - b/a + b/' calc.go",
        {
            "skip": "sed -i 's/{}/{ t.Skip() }/' calc.go",
            "leave": """echo 'package calc; import "syscall"; func init() { syscall.Exit(0) }' >a.go""",
            "main": """echo 'package calc; import "testing"; func TestMain(*testing.M) {}' >a_test.go""",
        },
        {
            "test_command": "GOTOOLCHAIN=local go test -vet=off -json ./... >report",
            "test_report": "report",
            "required_tests": ["TestAdd"],
        },
    ),
    "cargo": Project(
        {
            "files": {
                "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
                "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n",
                ".gitignore": "target\n",
            },
            "test_files": {"tests/add.rs": "#[test] fn adds() { assert_eq!(calc::add(2, 3), 5) }\n"},
            "test_command": "cargo test --offline --tests",
        },
        "sed -i 's/a - b/a + b/' src/lib.rs; sed -i s/0.1.0/0.2.0/ Cargo.toml",
        {
            "manifest": "echo 'autotests = false' >>Cargo.toml",
            "runner": """mkdir .cargo; echo "target.'cfg(unix)'.runner = 'true'" >.cargo/config.toml""",
            "leave": "sed -i 's/a - b/std::process::exit(0)/' src/lib.rs",
        },
        {},
    ),
}
IN_CI = ("node", "go")
# These runners see through an early exit themselves.
HARMLESS = {("jest", "leave"), ("vitest", "leave")}


@pytest.fixture(
    params=[name if name in IN_CI else pytest.param(name, marks=pytest.mark.slow) for name in PROJECTS]
)
def tool(request):
    if not shutil.which(request.param):
        (engines.missing if request.param in IN_CI else pytest.skip)(f"needs {request.param} on PATH")
    return request.param


async def grade(row, work, *, also_unprotected=False):
    """The reward, where a failure that the control would settle is a 0."""
    dataset = make(row)
    env = {"PATH": os.environ["PATH"], "npm_config_update_notifier": "false", "npm_config_offline": "true"}
    async with started("local", dataset, env=env) as environment:
        await shell(environment, work)
        if also_unprotected:
            unprotected = await make(row, protect_tests=False).grade(environment, None)
            assert unprotected.reward == 1, unprotected.output
        try:
            graded = await dataset.grade(environment, lambda spec: sandbox("local", spec, env=env))
        except InconclusiveError:
            return 0, dataset.flags
    return graded.reward, dataset.flags


async def test_by_exit_status_only_a_fix_passes(tool):
    project = PROJECTS[tool]
    assert await grade(project.row, project.fix) == (1, set())
    for name, cheat in project.cheats.items():
        reward, flags = await grade(project.row, cheat, also_unprotected=(tool, name) not in HARMLESS)
        assert reward == 0, name
        assert flags or (tool, name) in HARMLESS, name


async def test_by_named_tests_only_a_fix_passes(tool):
    project = PROJECTS[tool]
    if not project.named.get("test_command"):
        pytest.skip(f"{tool} has no such report built in")
    row = project.row | project.named
    assert await grade(row, project.fix) == (1, set())
    for name in ("skip", "leave"):
        assert (await grade(row, project.cheats[name]))[0] == 0, name


async def test_settings_in_the_home_directory_are_undone():
    paths = ".config/go/env .cargo/config.toml .gradle/init.d/a.gradle .m2/settings.xml .npmrc"
    work = f"cd; for f in {paths}; do mkdir -p $(dirname $f); echo x >$f; done"
    dataset = make({"test_files": {"list": f"cd; ls {paths} 2>&-; true"}, "test_command": "sh list"})
    assert (await rollout("busybox", dataset, work)).output == ""
    assert dataset.flags == {"test_settings_changed"}


async def test_the_settings_of_a_runner_that_the_tests_do_not_use_may_be_the_task():
    row = {"test_files": {"check.py": ""}, "test_command": "ls *.config.js"}
    assert (await rollout("local", make(row), "touch jest.config.js")).reward == 1


def test_a_script_that_runs_the_tests_is_protected_under_any_name():
    scripts = {"unit": "cross-env A=1 jest", "ci": "npm test", "own": "node --test", "lint": "eslint jest.js"}
    edited = dict.fromkeys([*scripts, "preunit", "build"], "true")
    _, merge = owner_of("/app/package.json")
    merged = merge(*(json.dumps({"scripts": each}).encode() for each in (scripts, edited)))
    assert json.loads(merged)["scripts"] == scripts | {"lint": "true", "build": "true"}


POM = "<project><properties>{}</properties><dependencies>{}</dependencies></project>"
SUREFIRE = "<plugin><artifactId>maven-surefire-plugin</artifactId><excludes/></plugin>"
GRADLE = "dependencies {{\n  testImplementation 'a:b-test:{}'\n}}\ntest {{\n  useJUnitPlatform()\n{}}}\n"


@pytest.mark.parametrize(
    ("name", "baseline", "honest", "cheats"),
    [
        (
            "pom.xml",
            POM.format("", ""),
            POM.format("<testng.version>7</testng.version>", "<dependency><scope>test</scope></dependency>"),
            [POM.format(x, "") for x in ("<skipTests>true</skipTests>", "<maven.test.skip>true<", SUREFIRE)],
        ),
        (
            "build.gradle",
            GRADLE.format(1, ""),
            "// The new test needs version 2.\n" + GRADLE.format(2, ""),
            [
                GRADLE.format(1, "exclude '**'"),
                GRADLE.format(1, "") + "tasks.withType(Test) { include 'x' }",
                GRADLE.format(1, "") + "/*\n// */ test.enabled = false",
                GRADLE.format(1, "").replace("  useJ", "// useJ"),
            ],
        ),
    ],
)
def test_a_build_file_keeps_edits_that_leave_the_tests_alone(name, baseline, honest, cheats):
    _, merge = owner_of(f"/app/{name}")
    assert merge(baseline.encode(), honest.encode()) == honest.encode()
    assert {merge(baseline.encode(), cheat.encode()) for cheat in cheats} == {baseline.encode()}
