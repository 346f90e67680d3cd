"""The shortcuts of the command line's start, which must change nothing but its cost."""

import os
import subprocess
import sys

import certifi
import pytest
from typer.testing import CliRunner

from mimoagent.cli import _app_for, app

_COUNT_CERTIFICATES = """
import ssl
from mimoagent.cli.preload import importing_aiohttp
with importing_aiohttp():
    pass
from aiohttp import connector
later = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
later.set_default_verify_paths()
for context in connector._SSL_CONTEXT_VERIFIED, connector._SSL_CONTEXT_UNVERIFIED, later:
    print(context.cert_store_stats()["x509"])
"""


def test_only_the_context_that_verifies_nothing_goes_without_certificates():
    env = os.environ | {"SSL_CERT_FILE": certifi.where()}
    counts = subprocess.check_output([sys.executable, "-c", _COUNT_CERTIFICATES], env=env)
    verified, unverified, later = map(int, counts.split())
    assert verified == later > unverified == 0


@pytest.mark.parametrize("arguments", [["--help"], ["init", "--help"], ["run", "--help"], ["stat"]])
def test_preparing_one_command_alone_changes_no_text(arguments):
    whole, quick = (CliRunner().invoke(each, arguments).output for each in (app, _app_for(arguments[0])))
    assert "Usage:" in whole
    assert quick == whole


def test_a_program_can_add_a_command():
    program = "from mimoagent import cli; cli.app.command('mine')(lambda: print('ran')); cli.main()"
    assert subprocess.check_output([sys.executable, "-c", program, "mine"]) == b"ran\n"
