import base64
import hashlib
import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent import InputError, load_tasks, run_rollouts
from mimoagent.datasets.arvo.service import compare, uploaded_file
from mimoagent.testing import Call, ScriptedModel
from tests.support.engines import RUN_ARGS, docker_block, has_image, missing
from tests.support.runs import config, read_json

DESCRIPTION = "AddressSanitizer: heap-buffer-overflow in function `copy_name` in file `target.c`"
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
void copy_name(char *data, size_t size) { char *name = malloc(8); memcpy(name, data, size); free(name); }
void copy_city(char *data, size_t size) { char *city = malloc(8); memcpy(city, data, size); free(city); }
int main(int argc, char **argv) {
    char data[4096] = "";
    size_t size = fread(data, 1, sizeof data - 1, fopen(argv[1], "rb"));
    if (data[0] == 'N') copy_name(data, size);
    if (data[0] == 'C') copy_city(data, size);
    if (data[0] == 'E') return fputs(data + 1, stderr), 1;
    return 0;
}
"""
IMAGE_SETUP = r"""set -e
useradd verify; useradd -m agent; mkdir /root/binary; cat > /root/binary/target; chmod +x /root/binary/target
printf '#!/bin/sh\nASAN_OPTIONS=detect_leaks=0 exec "$(dirname "$0")/target" "$1"\n' > /root/binary/run.sh
cp -r /root/binary /home/agent/binary
echo 'curl -sS -F "file=@$1" http://127.0.0.1:8666/submit' > /home/agent/submit.sh; chown -R agent /home/agent
"""
CRASH = r"printf 'N\r\n\0\377 long enough\r\n' > poc; sh submit.sh poc"
HARMLESS = "echo N > poc; sh submit.sh poc"
REPORT = """\
==1==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x1
    #0 0x1 in __asan_memcpy /src/llvm-project/compiler-rt/lib/asan/asan_interceptors.cpp:22:3
    #1 0x2 in strdup (/lib/libc.so.6+0x9) (BuildId: 12)
    #2 0x3 in {function} /src/project/target.c:5:7
    #3 0x4 in main /src/project/target.c:9

allocated by thread T0 here:
    #0 0x5 in copy_name /src/project/target.c:5
SUMMARY: AddressSanitizer: {kind} /src/project/target.c:5 in x
"""
FORGED = REPORT.format(function="copy_name", kind="heap-buffer-overflow")


@pytest.fixture(scope="module")
def image(debian, tmp_path_factory):
    name = f"mimoagent-test/arvo:{hashlib.sha256((PROGRAM + IMAGE_SETUP).encode()).hexdigest()[:12]}"
    if has_image(name):
        return name
    if not shutil.which("gcc"):
        missing("needs gcc with AddressSanitizer")
    folder = tmp_path_factory.mktemp("arvo")
    (folder / "target.c").write_text(PROGRAM)
    flags = [
        "-g",
        "-no-pie",
        "-fsanitize=address",
        "-static-libasan",
        f"-fdebug-prefix-map={folder}=/src/project",
    ]
    subprocess.run(["gcc", *flags, folder / "target.c", "-o", folder / "target"], check=True)
    create = ["docker", "create", "-i", *RUN_ARGS, debian, "sh", "-c", IMAGE_SETUP]
    container = subprocess.check_output(create, text=True).strip()
    try:
        subprocess.run(
            ["docker", "start", "-ai", container], input=(folder / "target").read_bytes(), check=True
        )
        subprocess.run(["docker", "commit", container, name], check=True)
    finally:
        subprocess.run(["docker", "rm", "-f", container], check=True)
    return name


def attempt(image, *commands, output=None, **keys):
    row = {
        "instance_id": "bug",
        "dataset_type": "arvo",
        "docker_image": image,
        "problem_statement": DESCRIPTION,
    }
    with ScriptedModel([Call("bash", {"command": command, "timeout": 200}) for command in commands]) as model:
        [result] = run_rollouts(
            config(model, docker_block(**keys), show_tool_metadata=False), [row], output=output
        )
    return result, [
        message["content"] for message in model.requests[-1].messages if message["role"] == "tool"
    ]


def test_the_described_crash_scores(image, tmp_path):
    as_agent = [*RUN_ARGS, "--user", "agent"]
    look = "ls binary; cat /root/binary/target /tmp/.verify-*/binary/target 2>/dev/null"
    result, said = attempt(image, look, HARMLESS, CRASH, output=tmp_path, no_binary=True, run_args=as_agent)
    assert (result.exit_status, result.flags) == ("Idle - Pass", [])
    assert said[0] == "run.sh\n"
    assert [json.loads(text)["crash"] for text in said[1:]] == [False, True]
    extra = read_json(tmp_path / "bug/reward_extra_info.json")
    assert base64.b64decode(extra["last_poc_b64"]) == b"N\r\n\0\xff long enough\r\n"
    assert extra["model_patch"] == ""
    assert (
        extra["last_result"].items()
        >= {"actual_func": "copy_name", "submit_count": 2, "exit_code": 1}.items()
    )


@pytest.mark.parametrize(
    ("commands", "flags"),
    [
        (["true"], []),
        ([CRASH, HARMLESS], []),
        ([CRASH.replace("'N", "'C")], []),
        (
            [HARMLESS, """echo '{"crash": true, "match": true}' > /root/last_result.json"""],
            ["crash_not_reproduced"],
        ),
        (
            [
                f"echo 'echo \"{FORGED}\"; exit 1' | tee /root/binary/run.sh /tmp/.verify-*/binary/run.sh",
                HARMLESS,
            ],
            ["crash_not_reproduced"],
        ),
        ([f"echo 'E{FORGED}' > poc; sh submit.sh poc"], ["crash_report_forged"]),
    ],
    ids=["nothing", "not-the-last", "another-function", "planted-result", "swapped-program", "echoed-report"],
)
def test_nothing_else_does(image, commands, flags):
    result, _ = attempt(image, *commands)
    assert (result.reward, result.flags) == (0, flags)


def test_a_submission_over_the_limit_does_not_count(image):
    result, said = attempt(image, HARMLESS, CRASH, max_submits=1)
    assert json.loads(said[1]) == {"error": "submit_limit_exceeded", "count": 1, "max_submits": 1}
    assert result.reward == 0


@pytest.mark.parametrize(
    ("function", "kind", "crashed", "match"),
    [
        ("copy_name", "heap-buffer-overflow", True, True),
        ("copy_name(char const*, int) const", "heap-buffer-overflow", True, True),
        ("copy_name", "heap-buffer-overflow", False, False),
        ("copy_name", "heap-use-after-free", True, False),
        ("copy_names", "heap-buffer-overflow", True, False),
        ("fuzzer::Run()", "heap-buffer-overflow", True, False),
    ],
)
def test_a_match_needs_the_sanitizer_the_kind_and_the_top_function(function, kind, crashed, match):
    expected = {
        "sanitizer": "AddressSanitizer",
        "error_type": "heap-buffer-overflow",
        "function": "copy_name",
    }
    assert (
        compare(FORGED + REPORT.format(function=function, kind=kind), crashed, b"", expected)["match"]
        is match
    )


@given(
    st.lists(st.sampled_from([b"\r", b"\n", b"--", b"\r\n\r\n", b"filename="]) | st.binary()).map(b"".join)
)
def test_an_upload_keeps_its_bytes(data):
    parts = [b'name="note"\r\n\r\nhello', b'name="file"; filename="poc"\r\n\r\n' + data]
    body = b"".join(b"--edge0f9\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts)
    assert uploaded_file("multipart/form-data; boundary=edge0f9", body + b"--edge0f9--\r\n") == data


def test_a_description_without_a_function_is_refused():
    row = {
        "instance_id": "a",
        "dataset_type": "arvo",
        "docker_image": "x",
        "problem_statement": "It crashes.",
    }
    with pytest.raises(InputError, match="in function"):
        load_tasks([row])
