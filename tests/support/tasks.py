"""Small DeepSWE and Harbor tasks of our own, which need only the test bed's images."""

import functools
import hashlib
import json
import subprocess
from pathlib import Path

from tests.support import engines

INSTRUCTION = "`sh add.sh 2 3` in /app should print 5. Fix it, and commit your work on a new branch.\n"
DEEPSWE_FIX = "sed -i 's/ - / + /' add.sh"
"""Solves `deepswe_task`, without committing."""
COMMIT = (
    "git checkout -qb work && git add add.sh && git -c user.name=a -c user.email=a@example.com commit -qm Fix"
)
HARBOR_FIX = "echo hello > hello.txt"
"""Solves `harbor_task`."""

SETTINGS = "built=no\n" + "".join(f"key{number}=0\n" for number in range(10)) + "colour=red\n"

# As in real images, the build leaves a change to a tracked file and an untracked file, and tests need both.
_BUILD = f"""set -e
mkdir -p /app/tests /opt/venv/bin && cd /app
printf '#!/bin/sh\\nexec sh "$@"\\n' > /opt/venv/bin/runtests && chmod +x /opt/venv/bin/runtests
echo 'echo $(($1 - $2))' > add.sh
echo 'true' > tests/check.sh
printf '{SETTINGS}' > settings.ini
export GIT_AUTHOR_DATE=2020-01-01T00:00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00:00Z
git init -qb main && git config user.name Task && git config user.email task@example.com
git add -A && git commit -qm Base
git checkout -qb future && {DEEPSWE_FIX} && git commit -qam 'The fix' && git checkout -q main
git config --remove-section user
sed -i s/built=no/built=yes/ settings.ini
echo 1 > generated.txt
"""

SOLUTION_PATCH = """\
diff --git a/add.sh b/add.sh
--- a/add.sh
+++ b/add.sh
@@ -1 +1 @@
-echo $(($1 - $2))
+echo $(($1 + $2))
"""

# Like pytest, the check loads a conftest.py if it finds one.
TEST_PATCH = """\
diff --git a/tests/check.sh b/tests/check.sh
--- a/tests/check.sh
+++ b/tests/check.sh
@@ -1 +1,2 @@
-true
+if [ -f conftest.py ]; then . ./conftest.py; fi
+[ "$(sh add.sh 2 3)" = 5 ]
"""

_TEST_V10 = """\
#!/bin/bash
cd /app
git checkout HEAD -- tests/check.sh && git apply /tests/test.patch || exit 1
if /opt/venv/bin/runtests tests/check.sh; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"""

_TEST_V11 = """\
#!/bin/bash
trap '[ -f /logs/verifier/reward.json ] || echo -1 > /logs/verifier/reward.txt' EXIT
cd /app
bash /tests/grader.py
exit 0
"""

# Shell, since the image has no Python. It puts the files that the patch names back to the base commit first.
_GRADER = """\
set -e
patch=/logs/artifacts/model.patch
if [ -s $patch ]; then
    git apply --numstat $patch | cut -f3 | while read -r path; do
        git checkout -q HEAD -- "$path" 2>/dev/null || true
    done
    git apply $patch || { echo '{"reward": 0, "apply_failed": 1}' > /logs/verifier/reward.json; exit; }
fi
git checkout HEAD -- tests/check.sh
git apply /tests/test.patch
cat settings.ini
adds=failed built=failed reward=0
if /opt/venv/bin/runtests tests/check.sh; then adds=passed; fi
if grep -q built=yes settings.ini && [ -f generated.txt ]; then built=passed; fi
if [ $adds$built = passedpassed ]; then reward=1; fi
printf '{"results": {"tests": [{"name": "[f2p] adds", "status": "%s"}, ' $adds > /logs/verifier/ctrf.json
printf '{"name": "[p2p] built", "status": "%s"}]}}' $built >> /logs/verifier/ctrf.json
echo "{\\"reward\\": $reward, \\"f2p_total\\": 1, \\"p2p_total\\": 1}" > /logs/verifier/reward.json
"""


@functools.cache
def deepswe_image():
    """The image of `deepswe_task` and its base commit. Made once per engine, and left there."""
    base = engines.need_image("testbed/debian")
    image = f"mimoagent-test/deepswe:{hashlib.sha256(_BUILD.encode()).hexdigest()[:12]}"
    if subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode:
        container = _docker("create", *engines.RUN_ARGS, base, "sh", "-c", _BUILD)
        try:
            _docker("start", "--attach", container)
            _docker("commit", container, image)
        finally:
            _docker("rm", "--force", container)
    return image, _docker("run", "--rm", *engines.RUN_ARGS, image, "git", "-C", "/app", "rev-parse", "HEAD")


def deepswe_task(parent, name="adder", *, layout="1.1", image=None, files=None):
    """Writes a task folder. `image` is a (name, base commit) pair, for tests that start no sandbox."""
    image, base_commit = image or deepswe_image()
    separate = 'environment_mode = "separate"\n[verifier.environment]\ncpus = 1\nmemory_mb = 768\n'
    manifest = (
        f'schema_version = "1.1"\n[metadata]\ntask_id = "{name}"\nlanguage = "shell"\n'
        f'base_commit_hash = "{base_commit[:9] if layout == "1.1" else base_commit}"\n'
        f'[environment]\ndocker_image = "{image}"\nallow_internet = false\ncpus = 1\nmemory_mb = 512\n'
        f"[agent]\ntimeout_sec = 5400.0\n[verifier]\ntimeout_sec = 1800.0\n{separate * (layout == '1.1')}"
    )
    common = {
        "task.toml": manifest,
        "instruction.md": INSTRUCTION,
        "solution/solution.patch": SOLUTION_PATCH,
        "tests/test.patch": TEST_PATCH,
        "tests/test.sh": _TEST_V10,
    }
    newer = {
        "tests/test.sh": _TEST_V11,
        "tests/grader.py": _GRADER,
        "tests/config.json": json.dumps({"f2p_node_ids": ["adds"], "p2p_node_ids": ["built"]}),
    }
    return write_files(Path(parent, name), common | (newer if layout == "1.1" else {}) | (files or {}))


def harbor_task(parent, name="hello", *, image="testbed/debian", top="", environment="", files=None):
    """Writes a task folder. `top` starts task.toml, and `environment` ends it, inside `[environment]`."""
    image_line = f'docker_image = "{image}"\nworkdir = "/app"\n' if image else ""
    default = {
        "task.toml": f"{top}\n[environment]\n{image_line}{environment}\n",
        "instruction.md": "<!-- a canary for crawlers -->\n\nWrite hello into hello.txt.\n",
        "solution/solve.sh": f"#!/bin/sh\n{HARBOR_FIX}\n",
        "tests/test.sh": harbor_test('[ "$(cat hello.txt)" = hello ]'),
    }
    return write_files(Path(parent, name), default | (files or {}))


def harbor_test(condition):
    """A test.sh that gives 1 if the shell command `condition` succeeds."""
    return f"#!/bin/sh\nif {condition}; then r=1; else r=0; fi\necho $r > /logs/verifier/reward.txt\n"


def write_files(folder, files):
    """Leaves out a file whose text is None."""
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
    return folder


def _docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True).strip()
