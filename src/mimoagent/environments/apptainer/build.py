"""Has Apptainer unpack an image into the store, as one layer, and finds the settings that it ignores."""

import json
import os
import re
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from mimoagent.environments.daemonless import oci, programs
from mimoagent.environments.daemonless.downloading import download
from mimoagent.environments.daemonless.names import BARE_PATH, ImageName
from mimoagent.environments.daemonless.store import Image, Record, Store, pull_failed
from mimoagent.environments.daemonless.users import UserNamespace

APPTAINER = ["apptainer", "--silent"]
CONTAINED = ["--containall", "--no-home", "--no-mount", "tmp,bind-paths,cwd,hostfs,sys"]
_OWNERS = [sys.executable, "-I", "-S", str(Path(__file__).with_name("owners.py"))]
_APPTAINERS_VARIABLE = re.compile(
    r"(APPTAINER|SINGULARITY)_\w+|PS1|PROMPT_COMMAND|HOME|PWD|SHLVL|TERM|_|LANG=C"
)
# $1: the image's .singularity.d. Apptainer would run the scripts in `env` at the start of each stream, and
# with them any `$(...)` in a variable. Its process 1 passes a signal on to the start script, or else ends.
_PREPARE = """[ ! -L "$1" ] && [ ! -L "$1/env" ] && cd "$1" && rm -f env/* startscript &&
printf '#!/bin/sh\\ntrap "" HUP INT QUIT TERM USR1 USR2\\nexec sleep 2000000000\\n' >startscript &&
chmod 755 startscript"""


async def build(store: Store, users: UserNamespace | None, name: ImageName, record: Record) -> None:
    as_owner = users.as_owner if users else []
    async with store.scratch.directory() as scratch:

        async def output_of(*argv: str) -> bytes:
            saving = ["/bin/sh", "-c", 'exec "$@" >"$0"', str(scratch / "output"), *argv]
            if complaint := await programs.failure_of(
                saving, store.config.pull_timeout, programs.bare_environment()
            ):
                raise pull_failed(name, complaint)
            return (scratch / "output").read_bytes()

        files = scratch / "files"
        places = {b"APPTAINER_CACHEDIR": bytes(scratch / "cache"), b"APPTAINER_TMPDIR": bytes(scratch)}
        options = [*["--no-https"] * name.is_on_loopback, *["--fix-perms"] * (users is None)]
        argv = [*APPTAINER, "build", *options, "--sandbox", str(files), str(name)]
        await download(
            name, argv, store.config, {**os.environb, b"APPTAINER_DISABLE_CACHE": b"false", **places}
        )
        if name.transport == BARE_PATH:
            listing = b"" if name.path.is_dir() else await output_of(*APPTAINER, "sif", "list", str(name))
            ids = re.findall(r"^(\d+) .*JSON\.Generic", listing.decode(errors="replace"), re.MULTILINE)
            records = [await output_of(*APPTAINER, "sif", "dump", each, str(name)) for each in ids]
            show = ["exec", *CONTAINED, "--pwd", "/", str(files), "cat", "/proc/self/environ"]
            image = _image_of_sif(records, await output_of(*APPTAINER, *show))
        else:
            blobs = (cache := scratch / "cache" / "cache" / "blob") / "blobs" / "sha256"
            image = oci.read(name, cache / "index.json", blobs)
            if users and not users.has_only_root:
                await output_of(
                    *as_owner, *_OWNERS, str(files), *(str(blobs / each) for each in image.layers)
                )
        await output_of(*as_owner, "/bin/sh", "-c", _PREPARE, "sh", str(files / ".singularity.d"))
        kilobytes = int((await output_of(*as_owner, "du", "-sk", str(files))).split()[0])
        await record(msgspec.structs.replace(image, layers=[layer := secrets.token_hex(32)]))
        async with store.adding(layer) as directory:
            if directory:
                await output_of(*as_owner, "mv", str(files), str(directory))
                (directory / "size").write_text(str(kilobytes << 10))


def _image_of_sif(records: Sequence[bytes], environ: bytes) -> Image:
    """All of a SIF's files are root's, so its user could not write to their own, and is left out."""
    settings: dict[str, object] = {}
    for text in records:
        if isinstance(found := json.loads(text), dict):
            settings |= {key: found[key] for key in ("WorkingDir", "Entrypoint") if key in found}
    entries = re.sub(r":?/\.singularity\.d/libs", "", environ.decode(errors="replace")).split("\0")
    settings["Env"] = [
        entry
        for entry in entries
        if entry != "LD_LIBRARY_PATH="
        and not any(map(_APPTAINERS_VARIABLE.fullmatch, [entry, entry.partition("=")[0]]))
    ]
    return oci.image_of([], settings)
