"""How each version of the 12 repositories is tested. Classic rows do not say; swebench 4.1.0 does."""

from dataclasses import dataclass

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.script import files_to_run, with_arguments

_EDITABLE = "python -m pip install -e ."


@dataclass(frozen=True, slots=True)
class Recipe:
    versions: str
    parser: parsers.Parser = parsers.pytest
    test: str = "pytest -rA"
    install: str = _EDITABLE
    """Run again before the tests, since a patch may change compiled code or entry points."""
    prepare: tuple[str, ...] = ()


_DJANGO = "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1"
_SETUP_PY = "python setup.py install"
_LANG, _LC_ALL = "export LANG=en_US.UTF-8", "export LC_ALL=en_US.UTF-8"
_LANGUAGE = "export LANGUAGE=en_US:en"
_UTF8 = (_LANG, _LC_ALL, "export PYTHONIOENCODING=utf8", _LANGUAGE)
_NEW_LOCALE = ("sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen", _LANG, _LANGUAGE, _LC_ALL)

RECIPES = {
    "astropy/astropy": [
        Recipe(
            "0.1 0.2 0.3 0.4 1.1 1.2 1.3",
            parsers.pytest_in_colour_cut,
            "pytest -rA -vv -o console_output_style=classic --tb=no",
            f"{_EDITABLE}[test] --verbose",
        ),
        Recipe(
            "3.0 3.1 3.2 4.1 4.2 4.3 5.0 5.1 5.2 v5.3",
            parsers.pytest_in_colour_cut,
            install=f"{_EDITABLE}[test] --verbose",
        ),
    ],
    "django/django": [
        Recipe("1.4 1.5 1.6", parsers.django, _DJANGO, _SETUP_PY),
        Recipe("1.7 1.8 1.10 1.11 2.0 2.1 2.2", parsers.django, _DJANGO, _SETUP_PY, _UTF8),
        Recipe("1.9", parsers.django, "./tests/runtests.py --verbosity 2", _SETUP_PY, _UTF8),
        Recipe("3.0 3.1 3.2", parsers.django, _DJANGO, prepare=_NEW_LOCALE),
        Recipe("4.0 4.1 4.2 5.0 5.1 5.2", parsers.django, _DJANGO),
    ],
    "matplotlib/matplotlib": [
        Recipe(
            "1.0 1.1 1.2 1.3 1.4 1.5 2.0 2.1 2.2",
            parsers.matplotlib,
            install=f"python setup.py build; {_SETUP_PY}",
        ),
        Recipe("3.0 3.1 3.2 3.3 3.4 3.5 3.6 3.7", parsers.matplotlib),
        Recipe(
            "3.8 3.9", parsers.matplotlib, install='python -m pip install --no-build-isolation -e ".[dev]"'
        ),
    ],
    "mwaskom/seaborn": [
        Recipe("0.11", parsers.seaborn, "pytest --no-header -rA"),
        Recipe("0.12 0.13 0.14", parsers.seaborn, "pytest --no-header -rA", f"{_EDITABLE}[dev]"),
    ],
    "pallets/flask": [Recipe("2.0 2.1 2.2 2.3 3.0 3.1")],
    "psf/requests": [
        Recipe(
            "0.7 0.8 0.9 0.11 0.13 0.14 1.1 1.2 2.0 2.2 2.3 2.4 2.5 2.7 2.8 2.9 2.10 2.11 2.12 2.17 2.18 "
            "2.19 2.22 2.25 2.26 2.27 2.31 3.0",
            parsers.pytest_with_paths,
            install="python -m pip install .",
        )
    ],
    "pydata/xarray": [Recipe("0.12 0.18 0.19 0.20 2022.03 2022.06 2022.09 2023.07 2024.05")],
    "pylint-dev/pylint": [
        Recipe("2.8 2.9 2.10 2.11 2.13 2.14 2.15 2.16 2.17 3.0 3.1 3.2 3.3 4.0", parsers.pytest_with_paths)
    ],
    "pytest-dev/pytest": [
        Recipe("4.4 4.5 4.6 5.0 5.1 5.2 5.3 5.4 6.0 6.2 6.3 7.0 7.1 7.2 7.4 8.0 8.1 8.2 8.3 8.4")
    ],
    "scikit-learn/scikit-learn": [
        Recipe(
            "0.20 0.21 0.22 1.3 1.4 1.5 1.6",
            parsers.pytest_in_colour_cut,
            install="python -m pip install -v --no-use-pep517 --no-build-isolation -e .",
        )
    ],
    "sphinx-doc/sphinx": [
        Recipe(
            "1.5 1.6 1.7 1.8 2.0 2.1 2.2 2.3 2.4 3.0 3.1 3.2 3.3 3.4 3.5 4.0 4.1 4.2 4.3 4.4 4.5 "
            "5.0 5.1 5.2 5.3 6.0 6.2 7.0 7.1 7.2 7.3 7.4 8.0 8.1",
            parsers.pytest_in_colour_cut,
            "tox --current-env -epy39 -v --",
            f"{_EDITABLE}[test]",
        )
    ],
    "sympy/sympy": [
        Recipe(
            "0.7 1.0 1.1 1.2 1.4 1.5 1.6 1.7 1.8 1.9 1.10 1.11 1.12 1.13 1.14",
            parsers.sympy,
            "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose",
        )
    ],
}

RUNNER_FILES = {
    "django/django": ("tests/runtests.py", "tests/test_sqlite.py"),
    "sympy/sympy": (
        "bin/test",
        "bin/get_sympy.py",
        "sympy/testing/runtests.py",
        "sympy/utilities/runtests.py",
    ),
}


def find_recipe(repo: str, version: str) -> Recipe:
    """Raises `ValueError`, with the choices, for what swebench 4.1.0 does not know either."""
    way_out = "a row of any other needs its own eval_script and log_parser"
    if repo not in RECIPES:
        raise ValueError(f"unknown repo {repo!r}; the known ones are {', '.join(RECIPES)}, and {way_out}")
    for recipe in RECIPES[repo]:
        if version in recipe.versions.split():
            return recipe
    known = " ".join(recipe.versions for recipe in RECIPES[repo])
    raise ValueError(f"unknown version {version!r} of {repo}; the known ones are {known}, and {way_out}")


def command_for(repo: str, recipe: Recipe, test_patch: str) -> str:
    targets = files_to_run(test_patch)
    if repo == "django/django":
        targets = [path.removesuffix(".py").removeprefix("tests/").replace("/", ".") for path in targets]
    return with_arguments(recipe.test, targets)
