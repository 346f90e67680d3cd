"""How large a row may be. A few kilobytes of compressed input could otherwise fill the memory."""

import json
import re
from typing import Any

MAX_ROW = 64 << 20
MAX_VALUES = 1_000_000
MAX_NESTING = 64

TOO_BIG = f"the row is larger than the limit of {MAX_ROW >> 20} MiB"
TOO_MANY = f"the row has more than the limit of {MAX_VALUES:,} values"
TOO_DEEP = f"lists and objects are nested deeper than the limit of {MAX_NESTING} levels"

# Outside of strings, a comma or an opening bracket announces each value.
_UP_TO_A_VALUE = r'(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+"?)*+[,\[{]'
_ONE_VALUE_TOO_MANY = re.compile(f"(?:{_UP_TO_A_VALUE}){{{MAX_VALUES + 1}}}+", re.DOTALL)


def within_limits(text: str) -> str:
    """As much of the start of some JSON as one row may take."""
    may_exceed = len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES
    excess = _ONE_VALUE_TOO_MANY.match(text, 0, MAX_ROW) if may_exceed else None
    return text[: excess.end() - 1 if excess else MAX_ROW]


def parse_field(text: str) -> Any:
    """The JSON in a string field. Raises `ValueError`."""
    if (allowed := len(within_limits(text))) < len(text):
        raise ValueError(TOO_BIG if allowed == MAX_ROW else TOO_MANY)
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"is a string that does not hold valid JSON ({error})") from None
