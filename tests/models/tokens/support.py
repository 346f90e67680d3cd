"""Small tokenizers with chat templates of three families, and an engine that says what it is told to."""

import functools
import importlib.util
import json
import string
from dataclasses import dataclass, field

from mimoagent.models.tokens import EngineReply, TokenConfig, TokenModel
from tests.support import engines

BASH = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Runs a command.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}},
        },
    },
}

CHATML = """\
{%- if tools %}{{ '<|im_start|>system\\nTools:\\n' }}
{%- for tool in tools %}{{ tool | tojson }}{{ '\\n' }}{%- endfor %}{{ '<|im_end|>\\n' }}{%- endif %}
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}
{%- if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{%- endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}{{ '<tool_call>\\n' }}{{ call.function | tojson }}{{ '\\n</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\\n' }}{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{%- endif %}"""

# The prompt opens the thinking, results share a turn, and a turn does not end with the end of text.
HEADERS = """\
{{- bos_token }}{%- if tools %}{{ '<|head|>tools\\n' }}{{ tools | tojson }}{{ '<|eot|>' }}{%- endif %}
{%- for m in messages %}
{%- if m.role != 'tool' or loop.previtem.role != 'tool' %}{{ '<|head|>' + m.role + '\\n' }}{%- endif %}
{%- if m.role == 'assistant' %}{{ '<think>' + (m.reasoning_content or '') + '</think>' }}{%- endif %}
{{- m.content }}{%- for call in m.tool_calls or [] %}{{ '<tool_call><function=' + call.function.name + '>' }}
{%- for key, value in call.function.arguments.items() %}
{{- '<parameter=' + key + '>\\n' }}{{ value }}{{ '\\n</parameter>' }}{%- endfor %}
{{- '</function></tool_call>' }}{%- endfor %}
{%- if m.role == 'tool' and not loop.last and loop.nextitem.role == 'tool' %}{{ '<|next|>' }}
{%- else %}{{ '<|eot|>' }}{%- endif %}{%- endfor %}
{%- if add_generation_prompt %}{{ '<|head|>assistant\\n<think>' }}{%- endif %}"""

# Nothing closes a turn: the policy ends its own by sampling the marker of the next.
ROLES = """\
{%- if tools %}{{ '<|system|>' }}{{ tools | tojson }}{%- endif %}
{%- for m in messages %}{{ '<|' + m.role + '|>\\n' }}
{%- if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{%- endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}{{ '<tool_call>' + call.function.name }}
{%- for key, value in call.function.arguments.items() %}
{{- '<arg_key>' + key + '</arg_key><arg_value>' }}{{ value }}{{ '</arg_value>' }}{%- endfor %}
{{- '</tool_call>' }}{%- endfor %}{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\\n' }}{%- endif %}"""

TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


@dataclass(frozen=True)
class Family:
    special: tuple
    """The first is the end of text."""
    tags: tuple
    """Added tokens that are not marked as special."""
    keys: dict = field(hash=False)
    end: str = "<|im_end|>"
    end_of_calls: str = "<|im_end|>"
    call_format: str = "hermes"
    opens_thinking: bool = False
    sentencepiece: bool = False


_IM = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
FAMILIES = {
    "chatml": Family(_IM, (), {"chat_template": CHATML, "tool_format": "hermes"}),
    "headers": Family(
        ("</s>", "<s>", "<|head|>", "<|eot|>", "<|next|>"),
        TAGS,
        {"chat_template": HEADERS, "tool_format": "qwen3_xml"},
        *("<|eot|>", "<|eot|>", "qwen3_xml"),
        opens_thinking=True,
        sentencepiece=True,
    ),
    "roles": Family(
        ("<|endoftext|>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"),
        (*TAGS, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
        {"chat_template": ROLES, "tool_format": "glm"},
        *("<|user|>", "<|tool|>", "glm"),
    ),
    "qwen3": Family(_IM, (*TAGS, "<tool_response>", "</tool_response>"), {"renderer": "qwen3"}),
}


def need_extra():
    if not all(map(importlib.util.find_spec, ("renderers", "transformers"))):
        engines.missing("needs the `tokens` extra")


@functools.cache
def tokenizer_of(name):
    """It has merges, so a text has one usual spelling in ids and many odd ones."""
    need_extra()
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    family, backend = FAMILIES[name], Tokenizer(models.BPE())
    if family.sentencepiece:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="never")
        alphabet = list(string.printable + "é🦀\ufdd0\ufdd1\ufdd2")
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([json.dumps(BASH), "user assistant system the answer is done"], trainer)
    backend.add_special_tokens(list(family.special))
    backend.add_tokens(list(family.tags))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=family.special[0], bos_token=family.special[1]
    )


def ids_of(name, text):
    """As in the middle of a prompt."""
    return tokenizer_of(name).encode(FAMILIES[name].special[0] + text, add_special_tokens=False)[1:]


def spelled(name, text):
    """A character at a time, as no tokenizer would, and so with no marker."""
    return [token for character in text for token in ids_of(name, character)]


def written(name, text="", commands=(), reasoning="", encode=ids_of):
    """The ids of a well-formed reply. `encode` spells its free text."""
    family = FAMILIES[name]
    opening = "" if family.opens_thinking else "<think>"
    pieces = [opening, [reasoning], "</think>"] if reasoning or family.opens_thinking else []
    pieces.append([text])
    for command in commands:
        pieces += {
            "hermes": [
                "<tool_call>\n",
                [json.dumps({"name": "bash", "arguments": {"command": command}}, ensure_ascii=False)],
                "\n</tool_call>",
            ],
            "qwen3_xml": [
                "<tool_call><function=bash><parameter=command>\n",
                [command],
                "\n</parameter></function></tool_call>",
            ],
            "glm": [
                "<tool_call>bash<arg_key>command</arg_key><arg_value>",
                [command],
                "</arg_value></tool_call>",
            ],
        }[family.call_format]
    pieces.append(family.end_of_calls if commands else family.end)
    return [
        token
        for piece in pieces
        for token in (encode(name, piece[0]) if isinstance(piece, list) else ids_of(name, piece))
    ]


def reply_of(ids, ending=None, **fields):
    return EngineReply(ids, [-token / 1000 for token in ids], ending, **fields)


class Script:
    """An engine. Each of `replies` is ids, an `EngineReply`, or an exception to raise."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def __call__(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply_of(reply[: request.max_tokens]) if isinstance(reply, list) else reply


def block(name="chatml", **keys):
    return {"protocol": "tokens", "tokenizer": tokenizer_of(name), **FAMILIES[name].keys, **keys}


def make_model(name="chatml", **keys):
    return TokenModel(TokenConfig(**block(name, **keys)))


def user(text):
    return {"role": "user", "content": text}


def results(reply, text):
    calls = reply.message.get("tool_calls", ())
    return [{"role": "tool", "tool_call_id": call["id"], "content": text} for call in calls]
