"""Sizes in a config, written as for Docker."""

import re
from typing import Annotated

from pydantic import AfterValidator

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", re.IGNORECASE)


def size_in_bytes(size: str) -> int:
    if not (match := _SIZE.fullmatch(size.strip())):
        raise ValueError("is not a size such as 512m or 8Gi")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2].lower() or " ")))


def _checked(size: str) -> str:
    size_in_bytes(size)
    return size


Size = Annotated[str, AfterValidator(_checked)]
