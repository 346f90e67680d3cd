"""One split of a Hugging Face dataset, on the hub or in a folder. The library loads only when it is used."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mimoagent.datasets.reading.json_rows import read_json
from mimoagent.datasets.reading.tables import BATCH_ROWS, check_sizes, parquet_batches
from mimoagent.errors import InputError

DEFAULT_SPLIT = "dev"


@dataclass(frozen=True, slots=True)
class Part:
    """Which part of a dataset is wanted."""

    split: str
    subset: str | None
    revision: str | None


@dataclass(frozen=True, slots=True)
class Split:
    rows: Any
    options: tuple[str, ...]
    """The fields of `Part` that had a say in choosing it."""
    commit: str = ""


def open_split(name: str, part: Part) -> Split:
    is_local = Path(name).is_dir()
    try:
        if not is_local:
            return _from_hub(name, part)
        if any(Path(name, file).is_file() for file in ("state.json", "dataset_dict.json")):
            return _from_saved(name, part.split)
        # The library would take a folder that is called `json` or `parquet` for its reader of that name.
        builder = _builder(str(Path(name).absolute()), part.split, name=part.subset)
        return Split(_prepare(builder, name, part.split), ("split", "subset"))
    except InputError:
        raise
    except Exception as error:  # The library has no common base for its errors.
        what = "holds no task.toml, in it or its subfolders" if is_local else "no such file or folder"
        cause = f"{error}: {error.__cause__}" if error.__cause__ else str(error)
        if cause.startswith("Config name is missing"):
            subsets = cause.partition("configs: ")[2].partition("\n")[0]
            raise InputError(f"{name}: has several subsets; choose one with --subset: {subsets}") from None
        raise InputError(f"{name}: {what}, and as a Hugging Face dataset it fails: {cause}") from error


def read_split(rows: Any, name: str) -> Iterator[tuple[Any, str]]:
    """Each row with its place."""
    deque(check_sizes(rows.with_format("arrow").iter(BATCH_ROWS), name), 0)
    # The rows come through the library, since its Arrow table holds columns of mixed JSON as encoded text.
    for number, row in enumerate(rows, 1):
        yield row, f"{name}, row {number}"


def _from_saved(folder: str, split: str) -> Split:
    import datasets

    saved = datasets.load_from_disk(folder)
    if not isinstance(saved, dict):
        return Split(saved, ())
    _check_splits(folder, [split], list(saved))
    return Split(saved[split], ("split",))


def _from_hub(name: str, part: Part) -> Split:
    import datasets

    try:
        builder = _builder(name, part.split, name=part.subset, revision=part.revision)
    except ConnectionError:  # The library's own cache may hold the dataset, from another program.
        builder = datasets.load_dataset_builder(name, part.subset, revision=part.revision)
    # Without the hub, the library gives the newest copy in its cache, whichever revision was asked for.
    is_cached_copy = builder.config.data_files is None
    if is_cached_copy and part.revision and not builder.hash.startswith(part.revision):
        raise InputError(
            f"{name}: the hub cannot be reached to find the revision {part.revision!r}; "
            f"the copy in the cache is of the commit {builder.hash}"
        )
    return Split(_prepare(builder, name, part.split), ("split", "subset", "revision"), builder.hash)


def _builder(path: str, split: str, **options: str | None) -> Any:
    """Gives each choice of splits its own cache, since the library takes a cached dataset for complete."""
    import datasets

    cache = Path(datasets.config.HF_DATASETS_CACHE, "splits", "+".join(_split_names(split)))
    return datasets.load_dataset_builder(path, cache_dir=str(cache), **options)


def _prepare(builder: Any, name: str, split: str) -> Any:
    """Hides the other splits from the library, which would download and convert them all."""
    if files := builder.config.data_files:
        wanted = list(files) if split == "all" else _split_names(split)
        _check_splits(name, wanted, list(files))
        builder.config.data_files = type(files)({key: files[key] for key in files if key in wanted})
        if builder.info.splits:
            builder.info.splits = type(builder.info.splits)(
                {key: info for key, info in builder.info.splits.items() if key in wanted}
            )
        if not Path(builder.cache_dir).exists() and not getattr(builder.config, "field", None):
            _check_files([file for key in wanted for file in files[key]])
    builder.download_and_prepare()
    return builder.as_dataset(split)


def _split_names(split: str) -> list[str]:
    """The splits in one of the library's expressions, such as `test[:10]` and `dev+test`."""
    return [re.sub(r"\[.*", "", term).strip() for term in split.split("+")]


def _check_splits(name: str, wanted: list[str], known: list[str]) -> None:
    for split in wanted:
        if split not in known:
            raise InputError(f"{name}: has no split {split!r}; choose from {', '.join(map(str, known))}")


def _check_files(files: list[str]) -> None:
    """Our readers go first, since the library unpacks rows of any size."""
    import datasets

    for file, copy in zip(files, datasets.DownloadManager().download(files), strict=True):
        if file.endswith(".parquet"):
            deque(check_sizes(parquet_batches(Path(copy)), file), 0)
        elif file.removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson")):
            deque(read_json(Path(copy)), 0)
