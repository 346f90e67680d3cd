"""A gateway in front of a scripted model, and the official SDKs as its clients."""

import json
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anthropic
import openai

from mimoagent import registry
from mimoagent.agents.base import AgentContext
from mimoagent.agents.blackbox.connection import Gateway, connect
from mimoagent.agents.budget import Budget
from mimoagent.environments.local import LocalEnvironment
from mimoagent.environments.local.environment import LocalConfig
from mimoagent.environments.spec import SandboxSpec
from mimoagent.testing import ScriptedModel
from mimoagent.trajectory.recorder import Recorder

PROTOCOLS = ["chat", "responses", "anthropic"]
PAIRS = [(client, model) for client in PROTOCOLS for model in PROTOCOLS]
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
REAL_KEY = "sk-real-0123456789abcdef0123456789"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@dataclass
class Bench:
    gateway: Gateway
    context: AgentContext
    upstream: ScriptedModel
    clients: list = field(default_factory=list)

    @property
    def segments(self):
        return self.context.recorder.segments

    @property
    def flags(self):
        return self.context.flags

    @property
    def sent(self):
        """The body of the model's last request."""
        return self.upstream.requests[-1].body

    def client(self, protocol, key=None, **keys):
        keys = {"api_key": key or self.gateway.token, "max_retries": 0, **keys}
        if protocol == "anthropic":
            client = anthropic.AsyncAnthropic(base_url=self.gateway.url, **{"timeout": 60, **keys})
        else:
            client = openai.AsyncOpenAI(base_url=f"{self.gateway.url}/v1", **keys)
        self.clients.append(client)
        return client

    def cli(self, protocol, *, stream=False, tools=("bash",), system="Be brief.", **keys):
        return CLIS[protocol](self.client(protocol, **keys), stream, tools, system)

    def check_record(self):
        """Every request that the model answered can be rebuilt from the record, and none is there twice."""
        rebuild = self.context.model.request_body
        rebuilt = [
            json.loads(rebuild(segment.messages[:index], segment.tools, note.get("options")))
            for segment in self.segments.values()
            for index, note in enumerate(segment.notes)
            if "usage" in note
        ]
        received = [request.body for request in self.upstream.requests]
        assert len(rebuilt) == self.gateway.calls
        for body in rebuilt:
            received.remove(body)
        assert self.upstream.rejections == []


@asynccontextmanager
async def bench(
    script,
    protocol="chat",
    *,
    environment=None,
    runtime=(sys.executable,),
    offline=False,
    budget=None,
    recorder=None,
    is_side_call=None,
    sampling=None,
    strict=None,
    **keys,
):
    """On `local` the relay's port is the host's, so a client in the test can reach it."""
    with ScriptedModel(script, api_key=REAL_KEY, model_name="the-model", strict=strict) as upstream:
        model_class = registry.resolve("model", protocol)
        model = model_class(model_class.Config(**upstream.config(protocol, **keys)))
        await model.start()
        async with environment or LocalEnvironment(LocalConfig(), SandboxSpec(scratch=True)) as sandbox:
            if offline:  # `local` would refuse to start with it
                sandbox.spec = SandboxSpec(block_network=True)
            view = model.for_rollout().with_sampling(sampling) if sampling else model.for_rollout()
            context = AgentContext(view, sandbox, recorder or Recorder(), budget or Budget())
            try:
                async with connect(context, runtime, is_side_call) as gateway:
                    made = Bench(gateway, context, upstream)
                    try:
                        yield made
                    finally:
                        for client in made.clients:
                            await client.close()
            finally:
                await model.close()
        made.check_record()


@dataclass
class Said:
    text: str
    reasoning: str
    calls: list
    """(id, name, arguments)"""
    ending: str
    usage: tuple
    """All input tokens, those from the cache, and output tokens."""


class Cli:
    """Keeps a conversation as a CLI on that SDK would, echoing what the SDK parsed."""

    def __init__(self, client, stream, tools, system):
        self.client, self.stream, self.system = client, stream, system
        self.tools = [self.tool(name) for name in tools]
        self.history = []

    def say(self, text, image=None):
        self.history.append({"role": "user", "content": self.with_image(text, image) if image else text})
        return self

    def _arguments(self, keys):
        return {"model": "policy", **({"tools": self.tools} if self.tools else {}), **keys}


class ChatCli(Cli):
    def tool(self, name):
        return {"type": "function", "function": {"name": name, "description": "Runs.", "parameters": SCHEMA}}

    def with_image(self, text, url):
        return [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]

    def answer(self, results):
        self.history += [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results]

    async def ask(self, **keys):
        messages = [{"role": "system", "content": self.system}, *self.history]
        arguments, api = self._arguments({"messages": messages, **keys}), self.client.chat.completions
        if self.stream:
            async with api.stream(**arguments, stream_options={"include_usage": True}) as events:
                try:
                    reply = await events.get_final_completion()
                except (openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
                    reply = events.current_completion_snapshot
        else:
            reply = await api.create(**arguments)
            type(reply).model_validate(reply.to_dict())
        message, usage = reply.choices[0].message, reply.usage
        self.history.append(message.model_dump(exclude_none=True))
        return Said(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()],
            reply.choices[0].finish_reason,
            (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens),
        )


class ResponsesCli(Cli):
    def tool(self, name):
        return {"type": "function", "name": name, "description": "Runs.", "parameters": SCHEMA}

    def with_image(self, text, url):
        return [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": url}]

    def answer(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": k, "output": text} for k, text in results
        ]

    async def ask(self, **keys):
        arguments = self._arguments({"instructions": self.system, "input": self.history, **keys})
        if self.stream:
            async with self.client.responses.stream(**arguments) as events:
                reply = [event async for event in events][-1].response
        else:
            reply = await self.client.responses.create(**arguments)
            type(reply).model_validate(reply.to_dict())
        self.history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        calls = [
            (c.call_id, c.name, json.loads(c.arguments)) for c in reply.output if c.type == "function_call"
        ]
        cut, usage = reply.incomplete_details and reply.incomplete_details.reason, reply.usage
        return Said(
            reply.output_text,
            "".join(part.text for item in reply.output if item.type == "reasoning" for part in item.summary),
            calls,
            {"max_output_tokens": "length"}.get(cut, cut) or ("tool_calls" if calls else "stop"),
            (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
        )


class AnthropicCli(Cli):
    def tool(self, name):
        return {"name": name, "description": "Runs.", "input_schema": SCHEMA}

    def with_image(self, text, url):
        source = {"type": "url", "url": url}
        if url.startswith("data:"):
            source = {
                "type": "base64",
                "media_type": url[5:].partition(";")[0],
                "data": url.partition(",")[2],
            }
        return [{"type": "text", "text": text}, {"type": "image", "source": source}]

    def answer(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results]
        self.history.append({"role": "user", "content": blocks})

    async def ask(self, **keys):
        arguments = self._arguments(
            {"system": self.system, "messages": self.history, "max_tokens": 999, **keys}
        )
        if self.stream:
            async with self.client.messages.stream(**arguments) as events:
                reply = await events.get_final_message()
        else:
            reply = await self.client.messages.create(**arguments)
            type(reply).model_validate(reply.to_dict())
        blocks, usage = reply.content, reply.usage
        self.history.append(
            {"role": "assistant", "content": [b.model_dump(exclude_none=True) for b in blocks]}
        )
        endings = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
        read = usage.cache_read_input_tokens
        return Said(
            "".join(block.text for block in blocks if block.type == "text"),
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
            {**endings, "refusal": "content_filter"}[reply.stop_reason],
            (usage.input_tokens + read + usage.cache_creation_input_tokens, read, usage.output_tokens),
        )


CLIS = {"chat": ChatCli, "responses": ResponsesCli, "anthropic": AnthropicCli}
SDKS = {"chat": openai, "responses": openai, "anthropic": anthropic}
