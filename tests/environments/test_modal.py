"""The `modal` backend's own keys and verdicts, through the real SDK."""

import asyncio
from types import SimpleNamespace

import pytest

from mimoagent.config.block import parse_block
from mimoagent.environments.modal import ModalConfig, ModalEnvironment
from mimoagent.environments.spec import ImageBuild, SandboxSpec
from mimoagent.errors import InfraError, InputError, SandboxWreckedError
from tests.environments import services
from tests.environments.backends import is_running, modal, wait_for_file

pytestmark = services.NO_SDK_WARNINGS


@pytest.fixture
def name():
    return "modal"


async def test_every_key_reaches_the_service(service):
    keys = {
        "app_name": "mine",
        "environment_name": "staging",
        "sandbox_timeout": 900,
        "idle_timeout": 300,
        "cpu": [0.5, 2],
        "memory": 512,
        "gpu": "A10G",
        "runtime": "vm",
        "region": "eu",
        "cloud": "aws",
        "cidr_allowlist": ["10.0.0.0/8"],
        "secrets": ["token"],
        "registry_secret": "registry",
        "add_python": "3.11",
        "entrypoint": ["sh", "-c", 'echo $$ >"$0"; exec sleep 600', "/tmp/it's up"],
        "tags": {"team": "a"},
        "verbose": True,
    }
    async with modal(
        SandboxSpec(image="debian", labels={"run": "1"}), image_prefix="testbed", **keys
    ) as sandbox:
        assert (await sandbox.execute("echo $FROM_SECRET")).output == "hush\n"
        await sandbox.execute('ln -s "/tmp/it\'s up" link')
        pid = await wait_for_file(sandbox, "link")
        assert (await sandbox.stop_processes(), await is_running(sandbox, pid)) == (0, True)

    [request] = service.calls("SandboxCreate")
    tags = {tag["tag_name"]: tag["tag_value"] for tag in request["tags"]}
    assert (request["app_id"], tags) == ("ap-mine", {"team": "a", "run": "1"})
    definition = request["definition"]
    expected = {"timeout_secs": 900, "idle_timeout_secs": 300, "cloud_provider_str": "aws", "verbose": True}
    assert {key: definition[key] for key in expected} == expected
    assert definition["runtime"] == "vm"
    assert definition["scheduler_placement"] == {"regions": ["eu"]}
    assert definition["resources"].pop("gpu_config")["gpu_type"] == "A10G"
    assert definition["resources"] == {"milli_cpu": 500, "milli_cpu_max": 2000, "memory_mb": 512}
    allowed, others = map(str, definition["outbound_policy"]["routes"])
    assert ("10.0.0.0/8" in allowed, "block" in allowed.lower(), "block" in others.lower()) == (
        True,
        False,
        True,
    )
    looked_up = [*service.calls("AppGetOrCreate"), *service.calls("SecretGetOrCreate")]
    assert {call["environment_name"] for call in looked_up} == {"staging"}
    pulled, last = (call["image"] for call in service.calls("ImageGetOrCreate"))
    assert pulled["dockerfile_commands"][:2] == ["FROM testbed/debian", "COPY /python/. /usr/local"]
    assert pulled["image_registry_config"]["secret_id"] == "st-registry"
    assert last["dockerfile_commands"][-1] == "ENTRYPOINT []"


@pytest.mark.parametrize(
    ("configured", "types", "expected"),
    [(None, [], "ANY"), ("L4:8", ["h100", "A100"], "H100"), ("a100", ["H100", "A100"], "A100")],
)
async def test_a_tasks_gpus_are_in_the_request(service, configured, types, expected):
    async with modal(SandboxSpec(image="testbed/debian", gpus=2, gpu_types=types), gpu=configured):
        [request] = service.calls("SandboxCreate")
    assert request["definition"]["resources"]["gpu_config"] == {"gpu_type": expected, "count": 2}


async def test_a_tasks_own_needs_win_and_an_image_id_takes_no_prefix(service):
    spec = SandboxSpec(image="im-debian", cpus=2, memory_mb=300, block_network=True)
    async with modal(spec, image_prefix="mirror", cpu=8, memory=[1024, 2048], cidr_allowlist=["10.0.0.0/8"]):
        pass
    [definition] = (call["definition"] for call in service.calls("SandboxCreateV2"))
    limits = {"milli_cpu": 1000, "milli_cpu_max": 1000, "memory_mb": 300, "memory_mb_max": 300}
    assert {key: definition["resources"][key] for key in limits} == limits
    assert definition["network_access"] == {"network_access_type": "BLOCKED"}
    assert "outbound_policy" not in definition
    assert service.calls("ImageFromId") == [{"image_id": "im-debian"}]


async def test_a_tasks_dockerfile_is_built(service, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM testbed/busybox\nCOPY note /note\n")
    (tmp_path / "note").write_text("built")
    async with modal(SandboxSpec(build=ImageBuild(tmp_path))) as sandbox:
        assert await sandbox.read_file("/note") == b"built"


async def test_what_cannot_start_says_why(service, tmp_path):
    for sandbox, words, cause, fatal in [
        (modal(image="no/such-image"), "no/such-image", "image_pull_failed", False),
        (modal(image="im-unknown"), "im-unknown", "image_pull_failed", False),
        (modal(SandboxSpec(build=ImageBuild(tmp_path))), "Dockerfile", "image_build_failed", False),
        (modal(secrets=["absent"]), "secret absent", "engine_refused", True),
    ]:
        with pytest.raises(InfraError, match=words) as caught:
            await sandbox.__aenter__()
        assert (caught.value.cause, caught.value.fatal) == (cause, fatal)
    assert service.calls("SandboxCreateV2") == []


async def test_an_end_is_explained_by_modals_reason(service):
    async with modal() as sandbox:
        running = asyncio.create_task(sandbox.execute("sleep 600", timeout=600))
        await asyncio.to_thread(service.end, sandbox.sandbox_id, "memory_limit")
        with pytest.raises(SandboxWreckedError, match="memory_limit") as caught:
            await running
    assert caught.value.cause == "out_of_memory"


def test_only_what_an_agent_can_cause_is_a_wreck(service):
    from modal.types import SandboxTerminationReason

    from mimoagent.environments.modal.errors import ending_of

    def end(reason):
        return ending_of(
            "sb-1", SimpleNamespace(termination_reason=reason, termination_reason_name="", message="")
        )

    ends = {reason.value: end(reason) for reason in SandboxTerminationReason}
    wrecks = {reason for reason, error in ends.items() if not isinstance(error, InfraError)}
    assert wrecks == {"failed", "memory_limit", "memory_thrashing", "security_policy"}
    assert {reason for reason in ends.keys() - wrecks if ends[reason].fatal} == {"spend_limit"}
    causes = [ends[reason].cause for reason in ("exited", "preempted", "timeout", "unknown")]
    assert causes == ["lease_expired", "sandbox_evicted", "sandbox_expired", "sandbox_lost"]


async def test_under_an_init_the_lease_is_renewed_and_killing_its_holder_is_a_wreck(service):
    service.run_with("--init")
    async with modal(entrypoint=["sleep", "600"]) as sandbox:
        await sandbox.renew_lease()
        assert await sandbox.stop_processes() == 0
        assert (await sandbox.execute("pgrep -fx 'sleep 600' -P $(pgrep -P 1 -o)")).ok
        with pytest.raises(SandboxWreckedError):
            await sandbox.execute("kill -9 -1; sleep 600")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cpu": [4, 1]}, "cpu: .*request cannot exceed"),
        ({"sandbox_timeout": 86_401}, "sandbox_timeout: .*86400"),
        ({"runtime": "runc"}, "runtime: .*gvisor"),
        ({"memory": "8Gi"}, "memory"),
        ({"cidr_allowlist": ["example.com"]}, "cidr_allowlist: .*example.com"),
        ({"add_python": 3.10}, "add_python: needs quotes"),
    ],
)
def test_a_bad_key_is_named(keys, words):
    with pytest.raises(InputError, match=words):
        parse_block(ModalConfig, keys, "config")


@pytest.mark.parametrize(("image", "words"), [(None, "no image"), ("debian\nRUN true", "not the name")])
def test_a_task_without_a_proper_image_is_refused(image, words):
    with pytest.raises(InputError, match=words):
        ModalEnvironment.check_spec(ModalConfig(), SandboxSpec(image=image))
