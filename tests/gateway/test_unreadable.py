"""What a CLI is given for a call that could not be parsed."""

import pytest

from mimoagent.gateway.unreadable import NOTICE
from tests.gateway.support import PROTOCOLS
from tests.models.tokens.support import Script, ids_of
from tests.models.tokens.test_gateway import gateway_to, rows_of


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_cli_goes_on_after_a_malformed_call_and_the_model_is_told(protocol):
    text = "<tool_call>{bash</tool_call>"
    async with gateway_to(Script(*[ids_of("qwen3", f"{text}<|im_end|>")] * 4)) as bench:
        cli = bench.cli(protocol, stream=True).say("Go.")
        while (said := await cli.ask()).calls:
            cli.answer([(call[0], "No such tool.") for call in said.calls])
    [segment] = bench.segments.values()
    reply, notice = {"role": "assistant", "content": text}, {"role": "user", "content": NOTICE}
    assert segment.messages[2:] == [reply, notice] * 3 + [reply]
    assert (said.text, len(rows_of(bench))) == (text, 1)
