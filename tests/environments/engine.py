"""Looks at the test engine from outside."""

import secrets
import subprocess


def cli(*arguments, check=True):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=check).stdout.strip()


def unique():
    return f"test-{secrets.token_hex(6)}"


def containers(label):
    return cli("ps", "--all", "--quiet", f"--filter=label={label}").split()


def recording_client(directory):
    """A `docker` that notes its arguments, and a function that returns the calls of one subcommand."""
    path, log = directory / "docker", directory / "calls"
    path.write_text(f'#!/bin/sh\necho "$@" >>{log}\nexec docker "$@"\n')
    path.chmod(0o755)
    return str(path), lambda name: [line for line in log.read_text().splitlines() if line.startswith(name)]
