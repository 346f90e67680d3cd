"""Writes images as OCI folders, from layers given as lists of entries."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

from tests.support import daemonless

_MEDIA = "application/vnd.oci.image"


def entry(name, text="", *, mode=0o644, owner=0, kind=tarfile.REGTYPE, target=""):
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.type, member.linkname = len(text), mode, kind, target
    member.uid = member.gid = owner
    member.mtime = 1_000_000_000
    return member, text.encode()


def folder(name, **keys):
    return entry(name, kind=tarfile.DIRTYPE, **{"mode": 0o755, **keys})


def layer(*entries):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for member, content in entries:
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


def busybox_layer():
    if daemonless.ARCHIVES:
        saved = Path(daemonless.ARCHIVES, "testbed/busybox").read_bytes()
    else:
        saved = subprocess.check_output(["docker", "save", "testbed/busybox"])
    with tarfile.open(fileobj=io.BytesIO(saved)) as tar:
        [name] = json.load(tar.extractfile("manifest.json"))[0]["Layers"]
        return tar.extractfile(name).read()


def write(path, layers, *, for_two_platforms=False, **settings):
    """Gives the image's name. `settings` are those of its config, such as `User`."""
    (blobs := path / "blobs/sha256").mkdir(parents=True, exist_ok=True)

    def blob(kind, data):
        (blobs / (digest := hashlib.sha256(data).hexdigest())).write_bytes(data)
        return {"mediaType": f"{_MEDIA}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    files = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(each).hexdigest()}" for each in layers]}
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": files}
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(each, 1, mtime=0)) for each in layers],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}
    if for_two_platforms:
        [ours], other = index["manifests"], {**manifest, "layers": manifest["layers"][:1]}
        both = {"s390x": blob("manifest.v1+json", json.dumps(other).encode()), architecture: ours}
        listed = [{**each, "platform": {"os": "linux", "architecture": name}} for name, each in both.items()]
        index["manifests"] = [blob("index.v1+json", json.dumps({**index, "manifests": listed}).encode())]
    (path / "index.json").write_text(json.dumps(index))
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{path}"


def push(image, name):
    skopeo = ["skopeo", "--insecure-policy", "copy", "--quiet", "--all", "--dest-tls-verify=false"]
    subprocess.run([*skopeo, image, f"docker://{name}"], check=True)
    return name
