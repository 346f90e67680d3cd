"""Reading only a request's end must give what reading all of it gives."""

import copy
import random

import pytest

from mimoagent.gateway.reading import Reader
from mimoagent.gateway.rules import Rules
from tests.gateway.support import PAIRS


def new_items(protocol, number, chance):
    text, call = f"text {number}", f"call_{number}"
    plain = [[{"role": role, "content": text}] for role in ("user", "system", "assistant")]
    if protocol == "chat":
        calls = [{"id": call, "type": "function", "function": {"name": "a", "arguments": "{}"}}]
        own = [
            [
                {"role": "assistant", "tool_calls": calls},
                {"role": "tool", "tool_call_id": call, "content": text},
            ]
        ]
    elif protocol == "anthropic":
        use = {"type": "tool_use", "id": call, "name": "a", "input": {}}
        result = {"type": "tool_result", "tool_use_id": call, "content": text}
        own = [[{"role": "assistant", "content": [use]}, {"role": "user", "content": [result] * 2}]]
    else:
        use = {"type": "function_call", "call_id": call, "name": "a", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": call, "output": text}
        added = {"type": "additional_tools", "tools": [{"type": "function", "name": call}]}
        own = [[{"type": "reasoning", "summary": []}, use, result]] * 3 + [[added]]
    return chance.choice(plain + own * 2)


@pytest.mark.parametrize(("client", "model"), PAIRS)
def test_a_conversation_that_grows_and_is_sometimes_rewritten(client, model):
    chance, rules = random.Random(f"{client} {model}"), Rules(client, model, True, set())
    reader, items, earlier, reused = Reader(rules), [{"role": "user", "content": "Go."}], None, 0
    head_key = {"chat": "tools", "responses": "instructions", "anthropic": "system"}[client]
    for number in range(200):
        items += new_items(client, number, chance)
        if chance.random() < 0.2:
            del items[chance.randrange(1, len(items))]
        if len(items) > 40:
            del items[1:30]
        name = f"head_{number // 25}"
        head = [{"type": "function", "function": {"name": name}}] if client == "chat" else name
        body = {head_key: head, "input" if client == "responses" else "messages": items, "seed": number}
        request = reader.read(copy.deepcopy(body))
        assert request == Reader(rules).read(body)
        reused += earlier is request.messages[0]
        earlier = request.messages[0]
    assert reused > 30, "the short way was hardly tested"
