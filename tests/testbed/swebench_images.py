"""Builds look-alikes of the official SWE-bench images, and installs the official harness as an oracle.

    eval "$(python tests/testbed/swebench_images.py)"

Needs micromamba, and a local Docker engine with testbed/debian. Downloads are kept in $TESTBED_CACHE.
As in an official image, the project is at /testbed, installed in the conda environment `testbed`, which only
.bashrc activates. The project is its sdist, so an image checks a grader and gives no official score.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DATA = Path(__file__).resolve().parents[3] / "shared/data/swebench"
CACHE = Path(os.environ.get("TESTBED_CACHE", Path.home() / ".cache/mimoagent-testbed")) / "swebench"
PREFIX = "testbed"
BASE_COMMIT_LABEL = "testbed.base_commit"
BUILD_LABEL = "testbed.build"
PIP = "pip=23.3"  # later ones refuse a typo in the build requirements of pytest 6.2
BUILD_TOOLS = ["setuptools==70.0.0", "setuptools-scm==7.1.0", "wheel==0.43.0"]
ORACLES = {"4": ["swebench==4.1.0", "unidiff==0.7.5"], "5": ["swebench==5.0.2", "unidiff==0.7.5"]}

CONDA = """
cp -a /input /opt/miniconda3
echo 'source /opt/miniconda3/etc/profile.d/conda.sh && conda activate testbed' > /root/.bashrc
# The eval-time `pip install -e .` has to work with no network. pip reads the second key inverted.
printf '[global]\\nno-index = true\\nno-build-isolation = false\\ndisable-pip-version-check = true\\n' \\
    > /etc/pip.conf
git config --global user.name testbed
git config --global user.email testbed@example.invalid
git config --global gc.auto 0
"""

PYTHON = """
mkdir -p /opt/miniconda3/envs
cp -a /input/env /opt/miniconda3/envs/testbed
"""

PROJECT = """
export PATH=/opt/miniconda3/envs/testbed/bin:$PATH
python -m pip install -q --no-deps /input/wheels/*.whl
mkdir /testbed && cd /testbed
tar -xf /input/*.tar.gz --strip-components 1 --no-same-owner
rm -rf ./*.egg-info src/*.egg-info
printf '%s\\n' __pycache__ '*.egg-info' .pytest_cache /src/_pytest/_version.py >> .gitignore
if [ -d sympy ]; then
    mkdir -p bin
    cat > bin/test <<'END'
#!/usr/bin/env python
import sys, sympy
paths = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
sys.exit(not sympy.test(*paths, verbose=True, colors=False, subprocess=False))
END
    chmod +x bin/test
fi
[ ! -d django ] || chmod +x tests/runtests.py
# No test of Flask runs at base_commit. Its install commit mends that, as those of Sphinx's images do.
[ ! -d src/flask ] || sed -i 's/^.tool:pytest.$/&\\naddopts = --not-installed/' setup.cfg
git init -q -b main && git add -A && git commit -qm base && git tag "$VERSION"
git rev-parse HEAD
[ ! -d src/flask ] || sed -i '/--not-installed/d' setup.cfg
git commit -qam SWE-bench --allow-empty
git tag future "$(git commit-tree -p HEAD -m 'The future' 'HEAD^{tree}')"
git repack -qad --window 0
if [ -d src ]; then
    python -m pip install -q --no-deps -e .
else
    # Installing Django or SymPy takes longer than testing them. So their eval-time install fails, at once,
    # as it does in an official image that has no network.
    echo /testbed > "$(python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
    echo 'require-virtualenv = true' >> /etc/pip.conf
fi
"""


def image_of(instance_id):
    return f"{PREFIX}/swebench/sweb.eval.x86_64.{instance_id.replace('__', '_1776_')}:latest"


def label_of(image, label):
    """Empty if there is no such image."""
    command = ["docker", "image", "inspect", "-f", f'{{{{index .Config.Labels "{label}"}}}}', image]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"failed: {done.args}\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout.strip()


def digest(*parts):
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def cached(name, fill, *arguments):
    """The directory that `fill(directory, *arguments)` made. An interrupted one is made again."""
    directory = CACHE / f"{name}-{digest(*map(str, arguments))}"
    finished = directory.with_name(f"{directory.name}.done")
    if not finished.exists():
        shutil.rmtree(directory, ignore_errors=True)
        fill(directory, *arguments)
        finished.touch()
    return directory


def create(directory, prefix_in_image, *packages):
    where = ["-r", CACHE / "mamba", "-p", directory, "--relocate-prefix", prefix_in_image]
    run("micromamba", "create", "-qy", *where, "--override-channels", "-c", "conda-forge", *packages)


def fetch_python(directory, version, pip_version, *build_tools):
    create(directory / "env", "/opt/miniconda3/envs/testbed", f"python={version}", pip_version)
    pip(directory, "install", *build_tools)


def pip(python, *arguments):
    run(python / "env/bin/python", "-m", "pip", *arguments)


def fetch_project(directory, python, sdist, sha256, *requirements, isolated=False):
    pip(python, "download", "--no-deps", "--only-binary=:all:", "-d", directory / "wheels", *requirements)
    options = [f"--no-binary={sdist.partition('=')[0]}", *(() if isolated else ["--no-build-isolation"])]
    pip(python, "download", "--no-deps", *options, "-d", directory, sdist)
    (archive,) = directory.glob("*.tar.gz")
    if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
        sys.exit(f"{archive} is not the file that its recipe names")


def fetch_oracle(directory, python, *requirements):
    pip(python, "install", "--no-deps", "--no-compile", "--target", directory, *requirements)


def build(image, parent, script, source, *settings):
    """Runs `script` on `parent` with `source` at /input, unless `image` is already the result of that."""
    stamp = digest(run("docker", "image", "inspect", "-f", "{{.Id}}", parent), script, source.name, settings)
    if label_of(image, BUILD_LABEL) == stamp:
        return
    print(f"building {image}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        id_file = Path(scratch, "id")
        options = ["--cidfile", id_file, "--network", "none", "--pull", "never", "-v", f"{source}:/input:ro"]
        try:
            printed = run("docker", "run", *options, parent, "bash", "-euc", script)
            labels = f'LABEL {BUILD_LABEL}={stamp} {BASE_COMMIT_LABEL}="{printed}"'
            changes = [f"--change={change}" for change in (labels, 'CMD ["/bin/sh"]', *settings)]
            run("docker", "commit", *changes, id_file.read_text(), image)
        finally:
            if id_file.exists():
                run("docker", "rm", "-f", id_file.read_text())


def conda_files():
    CACHE.mkdir(parents=True, exist_ok=True)
    return cached("conda", create, "/opt/miniconda3", "conda", "python=3.11")


def build_conda():
    path = "ENV PATH=/opt/miniconda3/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    build(f"{PREFIX}/conda:base", "testbed/debian", CONDA, conda_files(), path)


def python_of(version):
    return cached(f"python{version}", fetch_python, version, PIP, *BUILD_TOOLS)


def build_python(version):
    build(f"{PREFIX}/conda:{version}", f"{PREFIX}/conda:base", PYTHON, python := python_of(version))
    return python


def build_project(recipe, python):
    inputs = [recipe["sdist"], recipe["sdist_sha256"], *recipe["requirements"]]
    source = cached(recipe["instance_id"], fetch_project, python, *inputs)
    script = f"VERSION={recipe['sdist'].rpartition('=')[2]}{PROJECT}"
    parent = f"{PREFIX}/conda:{recipe['python']}"
    build(image_of(recipe["instance_id"]), parent, script, source, "WORKDIR /testbed")


def main():
    if not DATA.is_dir():
        print(f"no SWE-bench samples at {DATA}: the tests that need them will skip", file=sys.stderr)
        return
    recipes = [json.loads(line) for line in (DATA / "recipes.jsonl").read_text().splitlines()]
    versions = sorted({recipe["python"] for recipe in recipes})
    with ThreadPoolExecutor(3) as pool:
        conda_files()  # micromamba runs alone, since its calls share one cache
        conda = pool.submit(build_conda)
        for version in versions:
            python_of(version)
        conda.result()
        pythons = dict(zip(versions, pool.map(build_python, versions), strict=True))
        list(pool.map(lambda recipe: build_project(recipe, pythons[recipe["python"]]), recipes))
    for major, requirements in ORACLES.items():
        oracle = cached(f"oracle{major}", fetch_oracle, pythons["3.11"], *requirements)
        print(f"export MIMOAGENT_TEST_SWEBENCH_{major}={oracle}")


if __name__ == "__main__":
    main()
