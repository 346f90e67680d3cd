"""Builds look-alikes of the task families' images: those named, else all seven.

    python -m tests.testbed.family_images [FAMILY ...]

Needs what swebench_images.py needs, and builds on its images. Each has its owner's layout and its owner's
leaks: the fix in later history, the hidden tests on disk, or the bytecode of the healthy code.
"""

import json
import re
import shutil
import sys

from tests.testbed import swebench_images as base
from tests.testbed.swebench_images import PREFIX, build, cached

DATA = base.DATA.with_name("families")
ENVIRONMENT = "/opt/miniconda3/envs/testbed"

UNPACK = f"""
export PATH={ENVIRONMENT}/bin:$PATH
SITE=$(python -c 'import site; print(site.getsitepackages()[0])')
python -m pip install -q --no-deps --no-compile /input/wheels/*.whl
mkdir -p $ROOT && cd $ROOT
tar -xf /input/*.tar.gz --strip-components 1 --no-same-owner
printf '%s\\n' __pycache__ '*.egg-info' .pytest_cache .venv .coverage >> .gitignore
for source in lib src .; do [ ! -d $source ] || break; done
realpath $source > $SITE/project.pth
# The install step at grading fails at once, as it does in an official image that has no network.
echo 'require-virtualenv = true' >> /etc/pip.conf
commit() {{ git add -A && git commit -qm "$1" && git rev-parse HEAD; }}
git init -q -b main
"""
NO_CONDA = "rm /opt/miniconda3/bin/activate /root/.bashrc\n"
FUTURE = """
BASE=$(commit base)
git apply --whitespace=nowarn /input/fix.patch /input/test.patch
echo $BASE $(commit fix)
git checkout -q $BASE
"""
SMITH = """
commit healthy
pytest -q >/dev/null
"""
R2E = f"""
cp -r /input/old/. . && BASE=$(commit base)
cp -r /input/new/. . && commit fix && git checkout -q $BASE
python -m venv --without-pip --system-site-packages .venv
cp -r /input/r2e_tests /r2e_tests
echo '.venv/bin/python -W ignore -m pytest -rA r2e_tests' > run_tests.sh
{NO_CONDA}"""
PRO = "git apply -R --whitespace=nowarn /input/fix.patch /input/test.patch" + FUTURE + NO_CONDA
MOTO = ("ENV AWS_DEFAULT_REGION=us-east-1", "ENV AWS_EC2_METADATA_DISABLED=true")
ON_PATH = f"ENV PATH={ENVIRONMENT}/bin:/usr/local/bin:/usr/bin:/bin"

# The image, the project's directory, the rest of the build, and the image's settings.
LAYOUTS = {
    "swe-smith": (
        "jyangballin/swesmith.x86_64.luozhouyang_1776_python-string-similarity.115acaac",
        "/testbed",
        SMITH,
    ),
    "swe-rebench": ("swerebench/sweb.eval.x86_64.facelessuser_1776_wcmatch-45", "/testbed", FUTURE),
    "swe-gym": ("xingyaoww/sweb.eval.x86_64.getmoto_s_moto-7365", "/testbed", FUTURE, *MOTO),
    "swe-rebench-v2": (
        "docker.io/swerebenchv2/tox-dev-pipdeptree:279-6dddc85",
        "/pipdeptree",
        FUTURE + NO_CONDA,
        ON_PATH,
    ),
    "r2e-gym": (
        "namanjain12/aiohttp_final:216e082807d02fafaacca57fc883c86826b126d3",
        "/testbed",
        R2E,
        "ENV PATH=/testbed/.venv/bin:/usr/local/bin:/usr/bin:/bin",
    ),
    "swe-bench-pro": (
        "jefzda/sweap-images:{dockerhub_tag}",
        "/app",
        PRO,
        ON_PATH,
        'ENTRYPOINT ["/bin/bash"]',
    ),
    "swe-bench-live": (
        "starryzhang/sweb.eval.x86_64.pylint-dev_1776_astroid-2623",
        "/testbed",
        # The whole suite takes minutes.
        "find tests -name 'test_*.py' ! -name test_typing.py -delete" + FUTURE + NO_CONDA,
        ON_PATH,
    ),
}
# An sdist lacks some of the files that a reference changes, and Ansible's has moved on in others.
FITTING = {"swe-rebench": "wcmatch/", "swe-bench-live": "astroid/", "swe-bench-pro": "lib/.*/urls.py"}
IN_CI = ("swe-smith", "swe-rebench")
# CI has this Python already, and fetching the recipe's would double its time.
PYTHONS = {"swe-smith": "3.11"}
MORE_REQUIREMENTS = {"swe-bench-pro": ["pytest-rerunfailures==10.3"]}


def read(name):
    path = DATA / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def recipe_and_row(family):
    """The row's reference is cut down to what fits the sdist."""
    (recipe,) = (recipe for recipe in read("recipes") if recipe["family"] == family)
    key = "instance_id" if "instance_id" in recipe else "docker_image"
    (row,) = (row for row in read(family) if row[key] == recipe[key])
    if family in FITTING:
        parts = re.split(r"(?m)^(?=diff --git )", row["patch"])
        row["patch"] = "".join(part for part in parts if re.match(f"diff --git a/{FITTING[family]}", part))
    return recipe, row


def image_of(family):
    return f"{PREFIX}/{LAYOUTS[family][0].format_map(recipe_and_row(family)[1])}"


def files_of(row):
    if "parsed_commit_content" not in row:
        return {"fix.patch": row["patch"], "test.patch": row.get("test_patch", "")}
    run = json.loads(row["execution_result_content"])
    tests = zip([*run["test_file_names"], "__init__.py"], [*run["test_file_codes"], ""], strict=True)
    return {f"r2e_tests/{name}": text for name, text in tests} | {
        f"{side}/{diff['header']['file']['path']}": diff[f"{side}_file_content"]
        for diff in json.loads(row["parsed_commit_content"])["file_diffs"]
        for side in ("old", "new")
        if diff["header"]["file"]["path"].endswith(".py")
    }


def gather(directory, downloads, files):
    shutil.copytree(downloads, directory)
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def download(directory, python, sdist, sha256, *requirements):
    # pip reads an sdist's metadata with the project's own build backend.
    base.fetch_project(directory, python, sdist, sha256, *requirements, isolated=True)


def build_family(family):
    recipe, row = recipe_and_row(family)
    _, root, script, *settings = LAYOUTS[family]
    version = PYTHONS.get(family, recipe["python"])
    python = base.build_python(version)
    requirements = [*recipe["requirements"], *MORE_REQUIREMENTS.get(family, ())]
    downloads = cached(family, download, python, recipe["sdist"], recipe["sdist_sha256"], *requirements)
    source = cached(f"{family}-input", gather, downloads, files_of(row))
    parent = f"{PREFIX}/conda:{version}"
    build(image_of(family), parent, f"ROOT={root}{UNPACK}{script}", source, f"WORKDIR {root}", *settings)


def main():
    if not DATA.is_dir():
        print(f"no samples at {DATA}: the tests that need them will skip", file=sys.stderr)
        return
    base.build_conda()
    for family in sys.argv[1:] or LAYOUTS:
        build_family(family)


if __name__ == "__main__":
    main()
