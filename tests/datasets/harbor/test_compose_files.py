"""How a task's Compose file is read, and what is refused before anything starts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent import registry
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.harbor import Harbor
from mimoagent.datasets.harbor.compose.variables import Variables
from mimoagent.datasets.loading import load_tasks
from mimoagent.environments.docker import DockerEnvironment
from mimoagent.errors import InputError
from tests.support.tasks import harbor_task

FILE = "environment/docker-compose.yaml"
ONLY_MAIN = """
version: "3"
services:
  main:
    build: {context: "${CONTEXT_DIR}", dockerfile: Dockerfile}
    image: ${MAIN_IMAGE_NAME}
    container_name: fixed
    network_mode: ${NETWORK_MODE:-bridge}
    command: ["sh", "-c", "sleep infinity"]
    working_dir: /work
    environment: [A=from the file, B=from the file]
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
      - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: 1G}}}
"""


def spec_of(tmp_path, text, files=None, allowed=(), **task):
    [loaded] = load_tasks(harbor_task(tmp_path, files={FILE: text, **(files or {})}, **task))
    return Harbor(loaded.row, GradingConfig(task_env_allowlist=list(allowed))).sandbox()


def with_db(db="", rest=""):
    return f"services:\n  db: {{image: db, {db}}}\n{rest}"


def check(spec, **keys):
    DockerEnvironment.check_spec(DockerEnvironment.Config(**keys), spec)


@pytest.mark.parametrize(
    "text", [ONLY_MAIN, "\ufeff" + ONLY_MAIN.replace("\n", "\r\n")], ids=["lf", "windows"]
)
def test_a_file_with_only_main_is_a_plain_sandbox(tmp_path, text):
    files = {"environment/Dockerfile": "FROM a\n"}
    spec = spec_of(tmp_path, text, files, image=None, environment='cpus = 0.5\nenv = {B = "the task\'s"}')
    assert (spec.compose, spec.image, spec.build.context.name) == (None, None, "environment")
    assert (spec.cwd, spec.cpus, spec.memory_mb) == ("/work", 0.5, 1024)
    assert spec.env == {"A": "from the file", "B": "the task's"}


@pytest.mark.parametrize("backend", ["kubernetes", "modal"])
def test_other_backends_take_main_alone_and_name_the_rest(tmp_path, backend):
    kind = registry.resolve("environment", backend)
    kind.check_spec(kind.Config(), spec_of(tmp_path, ONLY_MAIN))
    with pytest.raises(InputError, match=r"Compose for the service db, main's cap_add.*docker"):
        kind.check_spec(kind.Config(), spec_of(tmp_path, with_db(rest="  main: {cap_add: [NET_ADMIN]}")))


def test_a_yml_is_an_ordinary_file(tmp_path):
    assert spec_of(tmp_path, None, {"environment/docker-compose.yml": with_db()}).compose is None


def test_no_variable_of_the_runner_gets_in_unless_it_is_allowed(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PRIVATE", "the runner's")
    monkeypatch.setenv("SHARED", "given")
    db = 'env_file: db.env, environment: {A: "$PRIVATE", '
    db += 'PRIVATE: null, SHARED: null, D: "$DOT", N: no, P: 22:22}'
    files = {
        "environment/.env": "DOT=${PRIVATE:-dot}-$SHARED\n",
        "environment/db.env": "E=${PRIVATE}\nPRIVATE\nF='$SHARED'\nG=$SHARED\n",
        "environment/Dockerfile": "FROM a\n",
    }
    text = with_db(db, "  built: {build: {args: [PRIVATE, SHARED]}}")
    compose = spec_of(tmp_path, text, files, allowed=["SHARED"]).compose
    assert compose.document["services"]["db"]["environment"] == {
        "A": "",
        "SHARED": "given",
        "D": "dot-given",
        "N": "no",
        "P": "22:22",
        "E": "",
        "F": "$SHARED",
        "G": "given",
    }
    assert compose.builds["built"].options == ("--build-arg=SHARED=given",)
    assert "uses $PRIVATE" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$A ${A} $$A $ 1$ {}", "a a $A $ 1$ {}"),
        ("${U-d} ${E-d} ${E:-d} ${A:-d}", "d  d a"),
        ("${U+w}.${E+w}.${E:+w}.${A:+w}", ".w..w"),
        ("${U:-${E:-${A}}}} ${A:-${U:?unused}} ${E?}", "a} a "),
    ],
)
def test_the_forms_of_a_variable(text, expected):
    assert Variables({"A": "a", "E": ""}).fill(text) == expected


@given(st.text("$A{}:-+?U "))
def test_any_text_is_filled_in_or_refused_and_a_value_is_never_read_again(text):
    assert Variables({}).fill(text.replace("$", "$$")) == text
    assert Variables({"A": text}).fill("${A}") == text
    try:
        assert isinstance(Variables({"A": "a"}).fill(text), str)
    except ValueError as error:
        assert "well-formed" in str(error) or "is required" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- a", "must be a map"),
        ("services:\n\tdb: {}", "indent with spaces"),
        ("services: {db: {}}", "db has neither `image` nor `build`"),
        ("services: {db: {image: '${A'}}", "not well-formed"),
        ("services: {db: {image: '${A:?say it}'}}", "A is required.*task_env_allowlist"),
        ("include: [other.yaml]", "include.*not supported"),
        (with_db("extends: {file: /other.yaml}"), "extends.*not supported"),
        (with_db(rest="secrets: {key: {environment: KEY}}"), "environment.*not supported"),
        (with_db(rest="secrets: {key: {file: ../../key}}"), "outside the task's folder"),
        (with_db("env_file: ../../key"), "outside the task's folder"),
        (with_db("build: ../.."), "outside the task's folder"),
        (with_db("build: {ssh: [default]}"), "build.ssh is not supported"),
        (with_db("build: ."), "No such file.*Dockerfile"),
        ("services: {main: {profiles: [debug]}}", "main would not start"),
        ("services: {main: {mem_limit: much}}", "is not a size"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"docker-compose.yaml.*{message}"):
        spec_of(tmp_path, text)


def test_only_the_services_that_compose_would_start_count(tmp_path):
    rest = "  b: {image: b, profiles: [debug]}\n  c: {image: c, scale: 0}\n"
    rest += "  d: {image: d, deploy: {replicas: 0}}"
    files = {"environment/.env": "COMPOSE_PROFILES=web,store\n"}
    compose = spec_of(tmp_path, with_db("profiles: [store]", rest), files).compose
    assert compose.document["services"] == {"db": {"image": "db"}, "main": {}}


@pytest.mark.parametrize(
    ("in_main", "in_db", "warns"),
    [
        ("./site/a:/a", "./site/a:/a:ro", True),
        ("./site:/s", "./site/a:/a:ro", True),
        ("./site:/s", "./site:/s:ro", False),
        ("./site/a:/a:ro", "./site:/s:ro", False),
    ],
)
def test_files_that_two_services_cannot_share_get_a_warning(tmp_path, caplog, in_main, in_db, warns):
    text = with_db(f"volumes: ['{in_db}']", f"  main: {{volumes: ['{in_main}']}}")
    spec_of(tmp_path, text, {"environment/site/a": ""})
    assert ("db will not see what main writes" in caplog.text) == warns


def test_the_default_bridge_and_fewer_privileges_need_no_leave(tmp_path):
    spec = spec_of(tmp_path, with_db("network_mode: bridge, security_opt: ['no-new-privileges:true']"))
    check(spec)
    with pytest.raises(InputError, match=r"cannot be blocked.*db's network_mode: bridge"):
        check(spec, block_network=True)


def test_a_hook_must_name_a_service_that_exists(tmp_path):
    with pytest.raises(InputError, match=r"artifacts\.0\.service is 'cache', and .* has no such service"):
        spec_of(tmp_path, with_db(), top='artifacts = [{source = "/a", service = "cache"}]')


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (with_db("privileged: true"), "db's privileged"),
        (with_db("network_mode: host"), "db's network_mode: host"),
        (with_db("security_opt: ['seccomp:unconfined']"), "db's security_opt: seccomp"),
        (with_db("pid: host"), "db's pid: host"),
        (with_db("cap_add: [NET_ADMIN, cap_sys_admin]"), "by db's cap_add: SYS_ADMIN"),
        (with_db("volumes: ['../../beside:/b:ro']"), "db's mount of .*beside"),
        (with_db("a_key_of_next_year: 1"), "db's a_key_of_next_year"),
        (with_db(rest="volumes: {v: {driver_opts: {device: /srv}}}"), "volumes.v.driver_opts"),
        (with_db(rest="networks: {n: {external: true}}"), "networks.n.external"),
    ],
)
def test_what_could_reach_the_host_needs_the_configs_leave(tmp_path, text, named):
    spec = spec_of(tmp_path, text)
    with pytest.raises(InputError, match=f"{named}.*allow_compose_host_access"):
        check(spec)
    check(spec, allow_compose_host_access=True)
    if "network" in named:
        with pytest.raises(InputError, match="the network cannot be blocked"):
            check(spec, allow_compose_host_access=True, block_network=True)


def test_run_args_that_compose_cannot_take_are_refused(tmp_path):
    spec = spec_of(tmp_path, with_db("privileged: false, volumes: ['./data:/data'], pid: 'service:main'"))
    check(spec, run_args=["--rm", "--network", "none", "--pull=never", "--runtime", "runsc"])
    for arguments in (["--read-only"], ["--network", "host"]):
        with pytest.raises(InputError, match=f"cannot be given {arguments[0]} "):
            check(spec, run_args=arguments)
