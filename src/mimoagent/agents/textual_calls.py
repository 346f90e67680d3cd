"""Notices a tool call that the server's parser left in a reply's text, in the formats of common models.

An honest answer may quote a call. So code and block quotes do not count, and a call must stand where a model
puts one: at the end of the reply, or on a line of its own with the name of a tool that it has.
"""

import re
from collections.abc import Collection

FLAG = "tool_call_in_text"

_OPENINGS = (
    r"<(?:tool_call|tool_calls|function_call|TOOLCALL|tools)>\s{0,99}[\[{]",  # Hermes, Qwen, Nemotron
    r"<tool_call>[\w.-]{1,99}\s{0,99}(?:<arg_key>|</tool_call>)",  # GLM
    r"(?:<(?:\w{1,20}:)?tool_call>\s{0,99})?<function=[\w.-]{1,99}>",  # Qwen3-Coder, MiMo, Llama
    r"(?:<[\w:\uff5c]{1,30}>\s{0,99})?<(?:\w{1,20}:|\uff5cDSML\uff5c)?invoke name=",  # Claude, MiniMax
    r"\[TOOL_CALLS\] ?(?:\[|[\w.-]{1,99}(?:\[ARGS\]|\[CALL_ID\]|\{))",  # Mistral
    r"<\|(?:python_tag|tool_call)\|> ?[\[{]",  # Llama, Granite
    r"(?:<\|tool_calls_section_begin\|>\s{0,99})?<\|tool_call_begin\|>\s{0,99}\w",  # Kimi
    r"(?:<\Wtool\Wcalls\Wbegin\W>\s{0,99})?<\Wtool\Wcall\Wbegin\W>\w",  # DeepSeek
    r"(?:<\|start\|>assistant)?<\|channel\|>\w{1,20} to=functions\.\w",  # gpt-oss
)
_MARKUP = re.compile("|".join(_OPENINGS))
_BARE_JSON = re.compile(
    r"""^(?:\[\s*)?\{\s*(?:"type":\s*"function",\s*(?:"function":\s*\{\s*)?)?
    "name":\s*"(?P<name>[^"\n]*)",\s*"(?:arguments|parameters|input)":""",
    re.MULTILINE | re.VERBOSE,
)
_BARE_PYTHON = re.compile(r"\[(?P<name>\w+)\(\w+=.*\)\]", re.DOTALL)
_QUOTED = re.compile(
    r"""^[ \t]*(?P<fence>```|~~~)[^`\n]*\n(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)  # a fenced block
    |^>.*  # a block quote
    |``[^\n]{1,999}?``|`[^`\n]+`""",
    re.MULTILINE | re.VERBOSE,
)
_ONE_FENCE = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_NAME_WITHIN = 200


def holds_call(text: str, tools: Collection[str]) -> bool:
    if not tools:
        return False
    text = text.strip()
    # A reply that is one block of code and not a word more is no explanation of it.
    fenced = _ONE_FENCE.fullmatch(text) if text.count("```") == 2 else None
    text = fenced[1].strip() if fenced else _QUOTED.sub("...", text)
    ends_like_a_call = text.endswith((">", "}", "]"))
    for found in _MARKUP.finditer(text):
        start = found.start()
        words = re.findall(r"[\w-]+", text[start : start + _NAME_WITHIN])
        opens_a_line = start == 0 or text[start - 1] == "\n"
        if (ends_like_a_call and not fenced) or (opens_a_line and any(word in tools for word in words)):
            return True
    bare = filter(None, [*_BARE_JSON.finditer(text), _BARE_PYTHON.fullmatch(text)])
    return ends_like_a_call and any(found["name"] in tools for found in bare)
