"""Finds and reads YAML config files, applies overrides and expands `${VAR}`."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from mimoagent import registry
from mimoagent.config.text import read_text
from mimoagent.errors import InputError

# These limits also hold with aliases expanded.
MAX_LENGTH = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 100_000
_MAX_DIGITS = 4300
_TOO_MANY = f"more than the limit of {MAX_VALUES:,} values, with aliases expanded"

# Where example_configs/ is: inside the package in a wheel, beside src/ in a checkout.
_HOMES = (Path(__file__).parents[1], Path(__file__).parents[3])
# Their values are text whatever they look like. YAML would make 3.1 of `3.10`, 8 of `010` and False of `off`.
_TEXT_KEYS = {
    *("model_name", "api_key", "api_key_pool", "version"),
    *("env", "extra_env", "install_env", "run_args", "labels", "annotations", "node_selector", "tags"),
}
_TAG = "tag:yaml.org,2002:"
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def find_config(name: str | Path) -> Path:
    """Tries `name` as given, under $MIMOAGENT_CONFIG_DIR, then among the example configs."""
    given = Path(name).expanduser()
    if not given.name:
        raise InputError(f"{name}: this is a directory, not a config file")
    spellings = [Path(f"{given}{suffix}") for suffix in ("", ".yaml", ".yml")]
    folders = [Path()]
    if not str(name).startswith(("./", "../")):
        folders.append(Path(os.environ.get("MIMOAGENT_CONFIG_DIR", "")))
        folders += [home / inside for home in _HOMES for inside in ("", "example_configs")]
    for path in (folder / spelling for folder in folders for spelling in spellings):
        if path.exists() and not path.is_dir():
            return path
    stems = {path.stem for folder in folders for path in (folder / given.parent).glob("*.y*ml")}
    guess = registry.nearest(given.stem, stems)
    hint = f" (did you mean {str(given.with_name(guess))!r}?)" if guess else ""
    raise InputError(f"{name}: no such config file{hint}")


def read_config(path: Path) -> dict[str, Any]:
    data = read_yaml(path)
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected the blocks agent, environment and model, each as `name:`")
    return data


def read_yaml(path: Path, *, as_written: bool = False) -> Any:
    """With `as_written`, only `true`, `false` and whole numbers are not text: `no` and `22:22` stay."""
    return _parse(
        read_text(path, max_length=MAX_LENGTH), path, _keep_all_spelling if as_written else _keep_spelling
    )


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """Maps merge at every depth; anything else, lists too, is replaced."""
    merged = dict(base)
    for key, value in override.items():
        both_maps = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_maps else value
    return merged


def load_global_env() -> None:
    """Adds the variables of the user's .env file to those that are already set."""
    import platformdirs

    folder = os.environ.get("MIMOAGENT_GLOBAL_CONFIG_DIR") or platformdirs.user_config_dir("mimoagent")
    path = Path(folder) / ".env"
    if path.is_file():
        import io

        import dotenv

        dotenv.load_dotenv(stream=io.StringIO(read_text(path)))


class _Loader(yaml.SafeLoader):
    """Counts while it parses, since a file of a million short values would take minutes to finish."""

    nodes = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.nodes += index is not None  # A key has no index.
        if self.nodes > MAX_VALUES:
            raise ValueError(_TOO_MANY)
        return super().compose_node(parent, index)


def _parse(text: str, path: Path, retag: Callable[[yaml.Node], None]) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            raise InputError(f"{path}: the file is empty")
        _check_nodes(root, path)
        retag(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        # Not str(error): it quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{path}:{line}: not valid YAML: {problem}{_likely_cause(text, line)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: nested deeper than the limit of {MAX_DEPTH} levels") from None


def _likely_cause(text: str, line: int) -> str:
    """What an editor does not show, or the parser does not name. It may notice a line late."""
    near = "\n".join(text.split("\n")[max(line - 2, 0) : line])[:2000]
    for pattern, advice in [
        (r"(?m)^ *\t", "indent with spaces, not tabs"),
        ("\xa0", "replace the no-break space there with a plain one"),
        (r"[\[{,].*\s\$\{|\[\$\{", "inside brackets or braces, put quotes around `${...}`"),
    ]:
        if re.search(pattern, near):
            return f" ({advice})"
    return ""


def _keep_spelling(block: yaml.Node) -> None:
    """`model_kwargs` is the provider's, where the same names may mean something else."""
    if isinstance(block, yaml.MappingNode):
        for index, (key, value) in enumerate(block.value):
            if key.value in _TEXT_KEYS:
                block.value[index] = key, _as_text(value)
            elif key.value != "model_kwargs":
                _keep_spelling(value)


def _keep_all_spelling(node: yaml.Node) -> None:
    if not isinstance(node, yaml.ScalarNode):
        for entry in node.value:
            for child in entry if isinstance(entry, tuple) else [entry]:
                _keep_all_spelling(child)
    elif not re.fullmatch(r"(?i)true|false|0|-?[1-9]\d*", node.value):
        node.tag = _as_text(node).tag


def _as_text(node: yaml.Node) -> yaml.Node:
    """A copy, since an alias may use the node elsewhere."""
    if isinstance(node, yaml.MappingNode):
        return yaml.MappingNode(node.tag, [(key, _as_text(value)) for key, value in node.value])
    if isinstance(node, yaml.SequenceNode):
        return yaml.SequenceNode(node.tag, [_as_text(item) for item in node.value])
    is_guessed = node.tag.removeprefix(_TAG) in ("int", "float", "bool", "timestamp")
    return yaml.ScalarNode(f"{_TAG}str", node.value) if is_guessed else node


def _check_nodes(root: yaml.Node, path: Path) -> None:
    """Bounds what aliases expand to before anything is built, and refuses a key that is given twice."""
    pending, length = [(root, 0)], 0
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise InputError(
                f"{path}:{node.start_mark.line + 1}: nested deeper than the limit of {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.ScalarNode):
            length += len(node.value)
            if node.tag == f"{_TAG}int" and len(node.value) > _MAX_DIGITS:
                raise InputError(f"{path}:{node.start_mark.line + 1}: a number has too many digits")
        elif isinstance(node, yaml.SequenceNode):
            pending.extend((item, depth + 1) for item in node.value)
        elif isinstance(node, yaml.MappingNode):
            names = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"{path}:{key.start_mark.line + 1}: put quotes around `{{{{ ... }}}}`")
                if key.value in names and key.value != "<<":
                    raise InputError(f"{path}:{key.start_mark.line + 1}: {key.value!r} is given twice")
                names.add(key.value)
                length += len(key.value)
                pending.append((value, depth + 1))
        if length > MAX_LENGTH:
            raise InputError(
                f"{path}: longer than the limit of {MAX_LENGTH >> 20} MiB, with aliases expanded"
            )
        if len(pending) > MAX_VALUES:
            break
    raise InputError(f"{path}: {_TOO_MANY}")


def expand(value: Any, source: str, keys: tuple[object, ...] = ()) -> Any:
    """Replaces `${NAME}` and `${NAME:-default}` in every string value. `$${NAME}` is the literal text."""
    if isinstance(value, Mapping):
        return {key: expand(item, source, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, source, (*keys, index)) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    def substitute(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        found = os.environ.get(name, default)
        if found is None:
            raise InputError(f"{source}: {'.'.join(map(str, keys))}: the variable {name} is not set")
        return found

    # Past the last brace, each `${` would be followed to the end of the text in vain.
    head, brace, tail = value.rpartition("}")
    return _VARIABLE.sub(substitute, head + brace) + tail
