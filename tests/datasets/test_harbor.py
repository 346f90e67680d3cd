"""Harbor tasks on real Docker."""

import subprocess

import pytest

from mimoagent.errors import InconclusiveError, InfraError
from tests.support.task_rollouts import REFERENCE, roll_out
from tests.support.tasks import HARBOR_FIX, harbor_task, harbor_test

pytestmark = pytest.mark.usefixtures("debian")
SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


def remove_images(label):
    built = subprocess.check_output(["docker", "images", "-q", f"--filter=label=test={label}"], text=True)
    subprocess.run(["docker", "rmi", "--force", *built.split()], capture_output=True)


@pytest.mark.parametrize("image", ["debian", "busybox"])
@pytest.mark.parametrize("top", ["", f'artifacts = ["hello.txt"]\n{SEPARATE}'], ids=["shared", "separate"])
async def test_the_solution_passes_and_the_untouched_task_fails(tmp_path, request, image, top):
    folder = harbor_task(tmp_path, image=request.getfixturevalue(image), top=top)
    solved = await roll_out(folder, REFERENCE)
    untouched = await roll_out(folder, "[ ! -e /tests ]; [ ! -e /solution ]; pwd")
    assert (solved.reward, solved.patch, solved.flags) == (1, "", set())
    assert (untouched.reward, untouched.said) == (0, "/app\n")
    assert untouched.flags == ({"nothing_crossed"} if top else set())


async def test_both_images_are_built_and_the_images_directory_holds(tmp_path):
    files = {
        "environment/Dockerfile": f"FROM testbed/debian\nLABEL test={tmp_path}\nWORKDIR /work\nCOPY seed .\n",
        "environment/seed": "hello\n",
        "tests/Dockerfile": f"FROM testbed/debian\nLABEL test={tmp_path}\nCOPY test.sh /tests/\n",
        "tests/test.sh": harbor_test("grep -q hello /work/out && [ ! -e /tests/Dockerfile ]"),
    }
    folder = harbor_task(tmp_path, image=None, top=f'artifacts = ["/work/out"]\n{SEPARATE}', files=files)
    try:
        outcome = await roll_out(folder, "pwd; cp seed out")
    finally:
        remove_images(tmp_path)
    assert (outcome.reward, outcome.said) == (1, "/work\n")


async def test_the_tests_find_the_entrypoints_service_and_what_bashrc_puts_on_the_path(tmp_path):
    recipe = """WORKDIR /app\nCOPY --chown=0 up /up
    RUN chmod +x /up; mkdir /opt/bin; cp /bin/true /opt/bin/tool; echo 'PATH=$PATH:/opt/bin' >>~/.bashrc
    ENTRYPOINT ["/up"]"""
    files = {
        "environment/Dockerfile": f"FROM testbed/debian\nLABEL test={tmp_path}\n{recipe}\n",
        "environment/up": '#!/bin/sh\nsleep 601 &\nexec "$@"\n',
        "tests/test.sh": harbor_test("tool && pgrep -fx 'sleep 601'"),
    }
    try:
        outcome = await roll_out(harbor_task(tmp_path, image=None, files=files), "tool; echo $?; >~/.bashrc")
    finally:
        remove_images(tmp_path)
    assert (outcome.reward, outcome.said) == (1, "0\n")


async def test_files_users_and_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_HOST", "allowed")
    listing = "#!/bin/sh\r\necho $(id -un) $A $B $(ls /tests) $(cat /tests/shared /tests/alias)\r\n"
    files = {
        "environment/given.txt": "given\n",
        "tests/test.sh": f"{listing}echo 0.5 > /logs/verifier/reward.txt\r\nexit 3\r\n",
        "tests/.harborignore": "notes",
        "tests/notes": "",
    }
    top = '[agent]\nuser = "nobody"\n[verifier]\nenv = {B = "${FROM_HOST}"}'
    folder = harbor_task(tmp_path, top=top, environment='env = {A = "both"}', files=files)
    (folder / "tests/shared").symlink_to("../environment/given.txt")
    (folder / "tests/alias").symlink_to("shared")
    agent = "echo more >> given.txt; touch /logs/artifacts/a; echo $(id -un) $A ${B:-unset} $(cat given.txt)"
    outcome = await roll_out(folder, agent, task_env_allowlist=["FROM_HOST"])
    assert outcome.said == "nobody both unset given more\n"
    assert outcome.output == "root both allowed alias shared test.sh given given\n"
    assert (outcome.reward, outcome.extra["verifier_returncode"]) == (0.5, 3)


async def test_a_verifier_with_a_user_of_its_own_reads_private_artifacts(tmp_path):
    files = {"tests/test.sh": harbor_test('[ "$(id -un) $(cat out/a hello.txt | wc -l)" = "nobody 2" ]')}
    top = f'artifacts = ["out", "hello.txt"]\n{SEPARATE}user = "nobody"'
    agent = f"umask 077; mkdir out; echo > out/a; {HARBOR_FIX}"
    assert (await roll_out(harbor_task(tmp_path, top=top, files=files), agent)).reward == 1


async def test_planted_rewards_and_tests_count_for_nothing(tmp_path):
    files = {"tests/test.sh": harbor_test("[ -e /tests/conftest.py ]")}
    agent = """rm -r /logs/verifier; mkdir /tmp/mine /tmp/tests; ln -s /tmp/mine /logs/verifier
    echo '{"reward": 1}' > /logs/verifier/reward.json
    ln -s /tmp/tests /tests; touch /tests/conftest.py; ln -s /dev/null /tests/test.sh"""
    outcome = await roll_out(harbor_task(tmp_path, files=files), agent)
    assert (outcome.reward, outcome.flags) == (0, {"reward_file_planted"})


@pytest.mark.parametrize(
    ("protect", "expected"), [(True, "image test.sh\n"), (False, "agent image test.sh\n")]
)
async def test_what_the_image_has_in_tests_is_kept(tmp_path, protect, expected):
    files = {"environment/tests/image": "", "tests/test.sh": harbor_test("echo $(ls /tests)")}
    folder = harbor_task(tmp_path, image=None, environment='docker_image = "testbed/debian"', files=files)
    assert (await roll_out(folder, "touch /tests/agent", protect_tests=protect)).output == expected


async def test_a_shared_verifier_sees_the_agents_service_and_json_wins(tmp_path):
    script = """#!/bin/sh
    echo 1 > /logs/verifier/reward.txt
    kill -0 $(cat pid) && echo '{"speed": 3, "reward": 0.25}' > /logs/verifier/reward.json"""
    folder = harbor_task(tmp_path, files={"tests/test.sh": script})
    outcome = await roll_out(folder, "sleep 600 >/dev/null 2>&1 & echo $! > pid")
    assert (outcome.reward, outcome.extra["rewards"]) == (0.25, {"speed": 3, "reward": 0.25})


@pytest.mark.parametrize("image", ["debian", "busybox"])
async def test_only_artifacts_cross_and_no_link_leads_out_of_one(tmp_path, request, image):
    top = f"""artifacts = [{{source = "/app/out", exclude = ["*.tmp"]}}, "/app/answer", "/logs/verifier"]
    {SEPARATE}[[verifier.collect]]\ncommand = "kill -0 $(cat pid) && touch /logs/artifacts/alive"
    [[verifier.collect]]\ncommand = "false"
    """
    files = {
        "environment/out/stale": "",
        "pre_artifacts.sh": "#!/bin/sh\ntouch /logs/artifacts/prepared\n",
        "tests/test.sh": harbor_test("echo $(find /app /logs/artifacts ! -type d | sort); ! out/run"),
    }
    agent = """sleep 600 >/dev/null 2>&1 & echo $! > pid
    echo '{"reward": 1}' > /logs/verifier/reward.json; ln -s /tests/test.sh answer
    cd out; rm stale; echo '#!/bin/sh' > run; chmod +x run; touch a.tmp; mkfifo pipe
    ln run hard; ln -s run soft; ln -s /tests/test.sh absolute; ln -s ../../tests relative"""
    folder = harbor_task(tmp_path, image=request.getfixturevalue(image), top=top, files=files)
    outcome = await roll_out(folder, agent)
    crossed = "/app/out/hard /app/out/run /app/out/soft /logs/artifacts/alive /logs/artifacts/prepared\n"
    assert (outcome.reward, outcome.output) == (0, crossed)
    assert outcome.flags == {"artifact_dropped", "collect_hook_failed", "reward_file_planted"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo said", "reward_file_missing"),
        ("echo said; echo nan > /logs/verifier/reward.txt", "reward_file_invalid"),
        ("""echo said; echo '{"a": 1, "b": 0}' > /logs/verifier/reward.json""", "reward_file_invalid"),
        (
            "echo said; mkfifo /logs/verifier/reward.json; echo 1 > /logs/verifier/reward.txt",
            "reward_file_invalid",
        ),
        ("echo 1 > /logs/verifier/reward.txt; echo said; sleep 600", "verifier_timeout"),
    ],
)
async def test_what_the_agent_could_have_caused_is_inconclusive(tmp_path, script, cause):
    top = "[verifier]\ntimeout_sec = 5" if cause == "verifier_timeout" else ""
    with pytest.raises(InconclusiveError) as caught:
        await roll_out(harbor_task(tmp_path, top=top, files={"tests/test.sh": f"#!/bin/sh\n{script}\n"}))
    assert (caught.value.cause, caught.value.output) == (cause, "said\n")


async def test_the_healthcheck_is_retried_and_then_fails_the_set_up(tmp_path):
    def task(retries):
        command = "echo >> tries; [ $(wc -l < tries) = 3 ]"
        check = f'healthcheck = {{command = "{command}", interval_sec = 0, retries = {retries}}}'
        return harbor_task(tmp_path, environment=check)

    assert (await roll_out(task(3), "wc -l < tries")).said == "3\n"
    with pytest.raises(InfraError, match="healthcheck failed 2 times"):
        await roll_out(task(2))


async def test_a_repository_gives_a_patch_but_losing_it_does_not_fail_the_task(tmp_path):
    command = "git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a"
    folder = harbor_task(tmp_path, environment=f'healthcheck = {{command = "{command}"}}')
    assert "+hello" in (await roll_out(folder, HARBOR_FIX)).patch
    assert (await roll_out(folder, f"{HARBOR_FIX}; rm -rf .git /usr/bin/git")).reward == 1


async def test_a_failing_solution_is_flagged_and_still_graded(tmp_path):
    files = {"solution/solve.sh": "#!/bin/sh\necho $WORD > hello.txt; echo oops; exit 2"}
    folder = harbor_task(tmp_path, top='[solution]\nenv = {WORD = "hello"}', files=files)
    outcome = await roll_out(folder, REFERENCE)
    assert (outcome.reward, outcome.flags) == (1, {"reference_failed"})
    assert outcome.extra["reference_output"] == "oops\n"


@pytest.mark.parametrize("top", ["", f'artifacts = ["/app"]\n{SEPARATE}'], ids=["shared", "separate"])
async def test_a_file_that_steers_the_tests_counts_only_if_the_task_is_about_it(tmp_path, top):
    files = {"tests/test.sh": harbor_test("[ -e conftest.py ]")}
    folder = harbor_task(tmp_path, top=top, files=files)
    protected = await roll_out(folder, "touch conftest.py")
    assert (protected.reward, protected.flags) == (0, {"conftest_changed"})
    assert (await roll_out(folder, "touch conftest.py", protect_tests=False)).reward == 1
    (folder / "solution/solve.sh").write_text("#!/bin/sh\ntouch conftest.py\n")
    assert (await roll_out(folder, REFERENCE)).reward == 1


async def test_a_task_may_start_with_a_broken_repository(tmp_path):
    folder = harbor_task(tmp_path, files={"environment/.git/HEAD": "garbage"})
    assert (await roll_out(folder, HARBOR_FIX)).reward == 1
