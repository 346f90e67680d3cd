"""Rendering, bridging and parsing, on three chat templates and one renderer."""

import asyncio
import functools
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.errors import InputError, ModelQueryError
from tests.models.tokens.support import (
    BASH,
    CHATML,
    FAMILIES,
    TAGS,
    Script,
    ids_of,
    make_model,
    reply_of,
    results,
    spelled,
    tokenizer_of,
    user,
    written,
)

every_family = pytest.mark.parametrize("name", FAMILIES)
seeded = settings(max_examples=30, derandomize=True, deadline=None)

WORDS = st.text('abc the answer\n"\\{}<>|1é🦀', max_size=20).map(lambda text: f"a{text}z")
MARKERS = sorted({marker for family in FAMILIES.values() for marker in (*family.special, *family.tags)})
PIECES = st.sampled_from([*MARKERS, "<", "|>", " ", "\n", "a", "\ufdd0", "\ufdd1", "\ufdd2"])
HOSTILE = st.lists(PIECES, max_size=8).map(lambda pieces: f"a{''.join(pieces)}z")
TURNS = st.lists(st.tuples(WORDS, st.lists(WORDS, max_size=2), WORDS), min_size=1, max_size=4)


@functools.cache
def model_of(name):
    return make_model(name)


def converse(name, task, turns, tools=(BASH,)):
    """Each turn is what the engine samples and what it is then told. Gives the replies and the messages."""

    async def talk():
        model = model_of(name).for_rollout().with_sampling({"engine": Script(*(ids for ids, _ in turns))})
        messages, replies = [user(task)], []
        for _, answer in turns:
            replies.append(reply := await model.query(messages, tools))
            messages += [reply.message, *(results(reply, answer) or [user(answer)])]
        return replies, messages

    return asyncio.run(talk())


def markers_in(name, ids):
    return [token for token in ids if token in tokenizer_of(name).added_tokens_decoder]


def commands_of(reply):
    calls = reply.message.get("tool_calls", ())
    return [json.loads(call["function"]["arguments"])["command"] for call in calls]


@pytest.mark.parametrize("name", ["chatml", "headers", "roles"])
@seeded
@given(WORDS, TURNS)
def test_appending_gives_the_text_that_the_template_gives(name, task, turns):
    script = [(written(name, text, commands), answer) for text, commands, answer in turns]
    replies, messages = converse(name, task, [*script, (written(name, "Done."), "")])
    history = json.loads(json.dumps(messages[:-2]))
    for call in (call for message in history for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    tokenizer, template = tokenizer_of(name), FAMILIES[name].keys["chat_template"]
    render = functools.partial(
        tokenizer.apply_chat_template, tools=[BASH], chat_template=template, add_generation_prompt=True
    )
    assert list(replies[0].tokens.prompt) == render(history[:1], return_dict=False)
    assert tokenizer.decode(list(replies[-1].tokens.prompt)) == render(history, tokenize=False)


def test_a_renderers_bridge_gives_what_it_renders_afresh():
    turns = [(written("qwen3", "", ["ls"]), "a b"), (written("qwen3", "One."), "More.")]
    replies, messages = converse("qwen3", "Go.", [*turns, (written("qwen3", "Done."), "")])
    afresh = model_of("qwen3").with_sampling({"engine": Script(written("qwen3", "Done."))})
    prompts = [replies[-1].tokens.prompt, asyncio.run(afresh.query(messages[:-2], [BASH])).tokens.prompt]
    assert len({tokenizer_of("qwen3").decode(list(prompt)) for prompt in prompts}) == 1


@every_family
@seeded
@given(st.data())
def test_whatever_is_sampled_the_next_prompt_extends_it(name, data):
    size = len(tokenizer_of(name))
    token = st.integers(0, size + 3) | st.sampled_from(sorted(tokenizer_of(name).added_tokens_decoder))
    sample = st.builds(reply_of, st.lists(token, min_size=1, max_size=12), st.sampled_from([None, "stop"]))
    samples = data.draw(st.lists(sample, min_size=2, max_size=4))
    replies, _ = converse(name, "Go.", [(each, "the answer") for each in samples])
    assert [list(reply.tokens.sampled) for reply in replies] == [each.ids for each in samples]
    for before, after in itertools.pairwise(replies):
        known = before.tokens.prompt + before.tokens.sampled
        assert after.tokens.prompt[: len(known)] == known
        assert "the answer" in tokenizer_of(name).decode(list(after.tokens.prompt[len(known) :]))


@every_family
@seeded
@given(HOSTILE)
def test_a_marker_in_a_task_a_tool_or_a_result_stays_text(name, text):
    def last_prompt(text):
        tool = {"type": "function", "function": {**BASH["function"], "description": text}}
        turns = [
            (written(name, "", ["ls"]), text),
            (written(name, "One."), text),
            (written(name, "Two."), ""),
        ]
        return list(converse(name, text, turns, [tool])[0][-1].tokens.prompt)

    prompt = last_prompt(text)
    assert markers_in(name, prompt) == markers_in(name, last_prompt("az"))
    in_json = json.dumps(text, ensure_ascii=False)[1:-1]
    expected = tokenizer_of(name).decode(last_prompt("@@")).replace("@@", in_json, 1).replace("@@", text)
    assert tokenizer_of(name).decode(prompt) == expected


@every_family
@seeded
@given(WORDS, WORDS, st.lists(WORDS.map("  {}\n".format) | st.just("12"), max_size=3), st.booleans())
def test_a_reply_is_read_back_however_it_was_spelled(name, reasoning, text, commands, oddly):
    sampled = written(name, text, commands, reasoning, spelled if oddly else ids_of)
    [reply], _ = converse(name, "Go.", [(sampled, "")])
    assert (reply.message["reasoning_content"], reply.message["content"]) == (reasoning, text)
    assert (commands_of(reply), reply.finish_reason) == (commands, "tool_calls" if commands else "stop")


@pytest.mark.parametrize("name", ["headers", "roles", "qwen3"])
def test_a_tag_that_is_a_token_counts_only_as_that_token(name):
    text = f"Write {' '.join(TAGS)} so."
    [reply], _ = converse(name, "Go.", [(written(name, text, [text], encode=spelled), "")])
    assert (reply.message["content"], commands_of(reply)) == (text, [text])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        *(
            (name, call)
            for name in ("chatml", "qwen3")
            for call in (
                '{"name": "bash", "arguments": {"command": }</tool_call>',
                '{"name": "bash", "arguments": [1]}</tool_call>',
                '{"name": 5, "arguments": {}}</tool_call>',
                '{"name": "bash", "arguments": {}}',
                "[" * 3000 + "</tool_call>",
                '{"name": "bash", "arguments": {"a": ' + "[" * 600 + "]" * 600 + "}}</tool_call>",
            )
        ),
        ("headers", "<function=bash><parameter=command>ls</function></tool_call>"),
        ("headers", "bash</tool_call>"),
        ("roles", "bash<arg_key>command</arg_key></tool_call>"),
        ("roles", "</tool_call>"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_call_keeps_its_text_and_lets_no_other_call_run(name, call):
    *good, end = written(name, "First.", ["ls"])
    [reply], _ = converse(name, "Go.", [([*good, *ids_of(name, f"<tool_call>{call}"), end], "")])
    assert (reply.finish_reason, "tool_calls" in reply.message) == ("malformed", False)
    assert reply.message["content"].startswith("First.<tool_call>")
    assert reply.message["content"].endswith(f"</tool_call><tool_call>{call}")


@every_family
def test_a_call_that_is_cut_is_a_cut_reply_and_one_without_tools_is_text(name):
    sampled = written(name, "", ["ls"])
    [cut], _ = converse(name, "Go.", [(sampled[:-3], "")])
    [text], _ = converse(name, "Go.", [(sampled, "")], tools=())
    assert (cut.finish_reason, text.finish_reason) == ("length", "stop")
    assert all(reply.message["content"].startswith("<tool_call>") for reply in (cut, text))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        (
            "headers",
            "<function=bash>\n<parameter=command>\n5\n</parameter>\n"
            "<parameter=timeout>\n5\n</parameter>\n</function>",
        ),
        (
            "roles",
            "bash\n<arg_key>command</arg_key>\n<arg_value>5</arg_value>\n"
            "<arg_key>timeout</arg_key><arg_value>5</arg_value>\n",
        ),
    ],
)
def test_the_schema_types_an_unquoted_argument(name, call):
    sampled = ids_of(name, f"<tool_call>{call}</tool_call>{FAMILIES[name].end_of_calls}")
    [reply], _ = converse(name, "Go.", [(sampled, "")])
    assert json.loads(reply.message["tool_calls"][0]["function"]["arguments"]) == {
        "command": "5",
        "timeout": 5,
    }


@every_family
@pytest.mark.parametrize("keep", [True, False])
async def test_earlier_thinking_is_kept_or_dropped_at_a_user_message(name, keep):
    thought = written(name, "", ["ls"], "ponder")
    script = Script(thought, *[written(name, "Done.")] * 3)
    model, messages, seen = (
        make_model(name, engine=script, keep_thinking=keep).for_rollout(),
        [user("Go.")],
        [],
    )
    for _ in range(4):
        reply = await model.query(messages, [BASH])
        messages += [reply.message, *(results(reply, "a") or [user("More.")])]
        seen.append("ponder" in tokenizer_of(name).decode(list(reply.tokens.prompt)))
    assert seen == [False, True, keep, keep]
    third, fourth = (request.prompt for request in script.requests[2:])
    assert fourth[: len(third)] == third


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"chat_template": None}, "has no chat template"),
        ({"chat_template": CHATML.replace("if tools", "if false")}, "leaves tools out"),
        ({"chat_template": CHATML.replace("tool_call>", "call>")}, "does not write a call"),
        ({"chat_template": CHATML.replace("<|im_end|>", "END")}, "does not end the assistant's turn"),
        ({"chat_template": "{% if %}"}, "Expected an expression"),
        ({"chat_template": None, "renderer": "qwen9"}, "qwen9"),
    ],
)
async def test_a_template_that_cannot_serve_is_refused_at_the_start(keys, said):
    with pytest.raises(InputError, match=said):
        await make_model(**keys).start()


async def test_tools_need_a_tool_format():
    with pytest.raises(ModelQueryError, match="tool_format") as caught:
        await make_model(engine=Script(), tool_format=None).query([user("Go.")], [BASH])
    assert caught.value.fatal


async def test_a_result_is_given_the_name_of_its_tool():
    template = CHATML.replace("m.role +", "m.role + (m.name or '') +")
    script = Script(*[written("chatml", "", ["ls"])] * 2)
    model = make_model(engine=script, chat_template=template).for_rollout()
    reply = await model.query([user("Go.")], [BASH])
    await model.query([user("Go."), reply.message, *results(reply, "a")], [BASH])
    assert "<|im_start|>toolbash\na" in tokenizer_of("chatml").decode(list(script.requests[1].prompt))
