import hashlib
import subprocess
import sys

import pytest

from mimoagent import cache
from mimoagent.errors import InfraError

FILLER = """
import sys, time
from mimoagent import cache

def fill(directory):
    with open(sys.argv[1], "a") as log:
        log.write("x")
    time.sleep(0.3)
    (directory / "file").write_text("whole")

assert (cache.entry("a/b", fill) / "file").read_text() == "whole"
"""


@pytest.fixture(autouse=True)
def own_cache(no_model_settings, monkeypatch, tmp_path):
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))


def test_one_of_several_processes_fills_an_entry(tmp_path):
    processes = [subprocess.Popen([sys.executable, "-c", FILLER, tmp_path / "log"]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (tmp_path / "log").read_text() == "x"


def test_a_failed_fill_leaves_no_entry():
    def fail(directory):
        (directory / "half").touch()
        raise OSError("disk full")

    with pytest.raises(InfraError, match="disk full"):
        cache.entry("a", fail)
    assert list(cache.entry("a", lambda directory: None).iterdir()) == []


def test_a_download_is_kept_only_with_the_right_checksum(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_bytes(b"data")
    cache.download(source.as_uri(), target, hashlib.sha256(b"data").hexdigest())
    assert target.read_bytes() == b"data"
    with pytest.raises(InfraError, match="SHA-256"):
        cache.download(source.as_uri(), target, "0" * 64)
    assert not target.exists()
    with pytest.raises(InfraError, match="cannot download"):
        cache.download((tmp_path / "missing").as_uri(), target)


def test_a_failing_client_is_named_with_its_complaint(tmp_path):
    with pytest.raises(InfraError, match="no-such-client is not installed"):
        cache.run_client(["no-such-client"], tmp_path)
    with pytest.raises(InfraError, match="failed: refused"):
        cache.run_client(["sh", "-c", "echo refused >&2; exit 1"], tmp_path)
