"""Token ids for the scripted model, in vLLM's form: a token is a byte of a small chat template."""

from collections.abc import Iterable

from mimoagent.testing.dialect import Answer, Json
from mimoagent.testing.script import Request
from mimoagent.trajectory.messages import Message, Usage, text_of


def are_asked_for(request: Request) -> bool:
    return request.protocol == "chat" and bool(request.body.get("return_token_ids"))


def of_prompt(request: Request) -> Json:
    return {"prompt_token_ids": list(_prompt(request))} if are_asked_for(request) else {}


def of_choice(answer: Answer, request: Request) -> Json:
    if not are_asked_for(request):
        return {}
    ids = list(_sampled(answer))
    entries = [{"token": chr(byte), "logprob": -(byte + 1) / 256, "top_logprobs": []} for byte in ids]
    return {"token_ids": ids, "logprobs": {"content": entries}}


def usage(answer: Answer, request: Request) -> Usage:
    return Usage(len(_prompt(request)), len(_sampled(answer)))


def _prompt(request: Request) -> bytes:
    tools = " ".join(tool[tool["type"]]["name"] for tool in request.tools)
    return b"<tools>%s\n%s<assistant>" % (tools.encode(), b"".join(map(_rendered, request.messages)))


def _rendered(message: Message) -> bytes:
    calls = (
        (call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", ())
    )
    body = _body(message.get("reasoning_content"), text_of(message), calls)
    return b"<%s>%s\n" % (message["role"].encode(), body)


def _sampled(answer: Answer) -> bytes:
    return _body(answer.reasoning, answer.text, ((call.name, call.arguments) for call in answer.calls))


def _body(reasoning: str | None, text: str, calls: Iterable[tuple[str, str]]) -> bytes:
    thought = f"<think>{reasoning}</think>" if reasoning else ""
    called = "".join(f"<call>{name} {arguments}" for name, arguments in calls)
    return f"{thought}{text}{called}<end>".encode(errors="replace")
