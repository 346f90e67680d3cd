import pytest

from mimoagent import registry
from mimoagent.environments.spec import SandboxSpec
from mimoagent.worktree.search import find_leaks
from tests.support import engines

BROKEN = "def total_of(prices):\n    total = first_of(prices)\n    return round(total)\n"
PATCH = """diff --git a/a.py b/a.py
--- a/a.py
+++ b/a.py
@@ -1,3 +1,3 @@
 def total_of(prices):
-    total = first_of(prices)
+    total = sum_of_all(prices)
     return round(total)
"""
FIXED = "sed s/first_of/sum_of_all/ a.py"
GIT = "git -c user.name=a -c user.email=a@b"


@pytest.mark.parametrize(
    ("image", "command", "place"),
    [
        ("busybox", "true", None),
        ("busybox", "echo 'total = sum_of_all(prices)' >/by_chance.py", None),
        ("busybox", f"{FIXED} >'/tmp/a copy'", "/tmp/a copy"),
        ("debian", f"git init -q; {FIXED} >b; git add b; {GIT} commit -qm b; git rm -q b", "in /app/.git"),
    ],
)
async def test_the_reference_is_found_where_it_can_be_read(image, command, place):
    backend = registry.resolve("environment", "docker")
    spec = SandboxSpec(image=engines.need_image(f"testbed/{image}"), cwd="/app")
    async with backend(backend.Config(**engines.docker_block()), spec) as sandbox:
        await sandbox.write_file("/app/a.py", BROKEN.encode())
        assert (await sandbox.execute(command)).ok
        found = await find_leaks(sandbox, PATCH, "/app")
    assert [each.endswith(place or "") for each in found] == [True] * bool(place)
