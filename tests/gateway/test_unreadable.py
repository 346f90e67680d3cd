"""What a CLI is given for a call that could not be parsed."""

import pytest

from mimoagent.gateway.unreadable import NOTICE
from mimoagent.testing import Turn
from tests.gateway.support import PROTOCOLS, bench
from tests.models.tokens.support import Script, ids_of
from tests.models.tokens.test_gateway import gateway_to, rows_of


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_cli_goes_on_after_a_malformed_call_and_the_model_is_told(protocol):
    text = "<tool_call>{bash</tool_call>"
    async with gateway_to(Script(*[ids_of("qwen3", f"{text}<|im_end|>")] * 4)) as made:
        cli = made.cli(protocol, stream=True).say("Go.")
        while (said := await cli.ask()).calls:
            cli.answer([(call[0], "No such tool.") for call in said.calls])
    [segment] = made.segments.values()
    reply, notice = {"role": "assistant", "content": text}, {"role": "user", "content": NOTICE}
    assert segment.messages[2:] == [reply, notice] * 3 + [reply]
    assert (said.text, len(rows_of(made))) == (text, 1)


async def test_the_model_sees_no_stand_in_if_the_cli_cuts_its_id():
    async with bench([Turn("{bash", finish_reason="malformed")]) as made:
        cli = made.cli("chat").say("Go.")
        await cli.ask()
        [call] = cli.history[-1]["tool_calls"]
        call["id"] = call["id"][:9]
        cli.answer([(call["id"], "No such tool.")])
        await cli.ask()
    assert [message["content"] for message in made.sent["messages"][2:]] == ["{bash", NOTICE]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("quote", "is_flagged"), [("", True), ("`", False)])
async def test_a_call_that_the_server_left_in_the_text_is_flagged(protocol, quote, is_flagged):
    async with bench(
        [f'So: {quote}<tool_call>{{"name": "bash", "arguments": {{}}}}</tool_call>{quote}']
    ) as made:
        await made.cli(protocol).say("Go.").ask()
    assert ("tool_call_in_text" in made.flags) == is_flagged
