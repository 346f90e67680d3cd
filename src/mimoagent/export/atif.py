"""`atif`: a file per rollout in Harbor's Agent Trajectory Interchange Format.

An agent's segments follow each other in one trajectory, with a boundary step between them. The first agent's
is the root, and the others are embedded in it.
"""

import base64
import datetime
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mimoagent.errors import InputError
from mimoagent.export.base import Format, Json, Summary
from mimoagent.export.selection import Filters
from mimoagent.export.sft import function_tools
from mimoagent.models import wire
from mimoagent.models.calls import arguments_object, image_of, parts_of
from mimoagent.store.layout import directory_name
from mimoagent.store.result import labels
from mimoagent.store.saved import SavedRollout, Trajectory
from mimoagent.trajectory.messages import Message, Usage, text_of
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.tokens import read_calls, unpack

_SOURCES = {"system": "system", "developer": "system", "assistant": "agent"}
_IMAGE = re.compile(r"data:image/(jpeg|png|gif|webp);base64,(.*)", re.S)


class Atif(Format):
    def __init__(self, output: Path, filters: Filters, summary: Summary) -> None:
        # Files of an earlier export would pass for part of this one.
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise InputError(f"-o {output} must be a new or empty directory")
        super().__init__(output.resolve(), filters, summary)

    def add(self, rollout: SavedRollout, advantage: float | None) -> str | None:
        trajectory, agents = rollout.trajectory(), dict[str, list[Segment]]()
        for segment in self.segments(trajectory):
            agents.setdefault(segment.agent, []).append(segment)
        if not (trajectory and agents):
            return "no segment is left"
        result = rollout.result
        writer = _Writer(rollout, trajectory, self._save_image, self.filters.token_ids)
        ordered = sorted(agents.values(), key=lambda own: (own[0].agent != "main", own[0].role != "policy"))
        root, *others = writer.trajectories(ordered)
        outcome = {
            "exit_status": result.exit_status,
            "stop_reason": result.stop_reason,
            "flags": result.flags,
        }
        root["extra"] |= {**labels(result, advantage), **outcome, "run": rollout.run.name}
        if others:
            root["subagent_trajectories"] = others
        stem = f"{directory_name(result.instance_id)}.rollout_{result.rollout}"
        name, copies = f"{self.output.name}/{stem}.json", 1
        while self.files.path(name).exists():  # from another run, or on a disk that ignores case
            copies += 1
            name = f"{self.output.name}/{stem}.{copies}.json"
        self.files.append(name, wire.encode(root) + b"\n")
        self.summary.rows += 1
        return None

    def refuses_segment(self, segment: Segment) -> str | None:
        return super().refuses_segment(segment) or (None if segment.messages else "no message")

    def _save_image(self, data: bytes, kind: str) -> str:
        name = f"images/{hashlib.sha256(data).hexdigest()[:32]}.{kind}"
        if not self.files.path(f"{self.output.name}/{name}").exists():
            self.files.append(f"{self.output.name}/{name}", data)
        return name


class _Writer:
    """Of one rollout."""

    def __init__(
        self,
        rollout: SavedRollout,
        trajectory: Trajectory,
        save_image: Callable[[bytes, str], str],
        ids: bool,
    ) -> None:
        self._session = f"{rollout.run.name}/{rollout.result.unit_id}"
        self._trajectory = trajectory
        self._model = rollout.result.model_name_or_path
        self._save_image = save_image
        self._with_ids = ids
        self._results: dict[tuple[str, str], Json] = {}
        """Each tool result, by its segment and call."""

    def trajectories(self, agents: list[list[Segment]]) -> list[Json]:
        written = [self._of_agent(own) for own in agents]
        for own, trajectory in zip(agents[1:], written[1:], strict=True):
            parent = own[0].parent or {}
            if result := self._results.get((parent.get("segment", ""), parent.get("call_id", ""))):
                reference = {"trajectory_id": trajectory["trajectory_id"]}
                result.setdefault("subagent_trajectory_ref", []).append(reference)
        return written

    def _of_agent(self, segments: list[Segment]) -> Json:
        first, steps = segments[0], list[Json]()
        for segment in segments:
            steps += [_boundary(segment, first)] if steps else []
            steps += self._steps(segment)
        counts = [step["metrics"] for step in steps if "metrics" in step]
        names = ("prompt_tokens", "completion_tokens", "cached_tokens") if counts else ()
        agent = {
            "name": str((self._trajectory.config.get("agent") or {}).get("type", "mimoagent")),
            "version": str(self._trajectory.info.get("mimo_version") or "unknown"),
            "model_name": self._model if first.role in ("policy", "side") else None,
            "tool_definitions": function_tools(first.tools) or None,
        }
        return {
            "schema_version": "ATIF-v1.7",
            "session_id": self._session,
            "trajectory_id": f"{self._session}/{first.agent}",
            "agent": _present(agent),
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": {f"total_{name}": sum(count[name] for count in counts) for name in names}
            | {"total_steps": len(steps)},
            "extra": _present({"agent": first.agent, "role": first.role, "parent": first.parent}),
        }

    def _steps(self, segment: Segment) -> list[Json]:
        steps: list[Json] = []
        callers: dict[str, Json] = {}
        ids = dict(_token_ids(segment)) if self._with_ids else {}
        for index, (message, note) in enumerate(zip(segment.messages, segment.notes, strict=True)):
            if message["role"] == "tool" and (caller := callers.get(call_id := message["tool_call_id"])):
                result = {"source_call_id": call_id, "content": self._content(message)}
                caller.setdefault("observation", {"results": []})["results"].append(result)
                self._results[segment.name, call_id] = result
                continue
            steps.append(self._step(message, note, ids.get(index, {})))
            callers |= {call["id"]: steps[-1] for call in message.get("tool_calls") or ()}
        return steps

    def _step(self, message: Message, note: Json, ids: Json) -> Json:
        is_reply = message["role"] == "assistant"
        step = {
            "timestamp": note.get("time")
            and datetime.datetime.fromtimestamp(note["time"], datetime.UTC).isoformat(),
            "source": _SOURCES.get(message["role"], "user"),
            "message": self._content(message),
            # A CLI may put words of its own in the model's mouth, and those are not to be trained on either.
            "is_copied_context": note.get("copied") or (is_reply and "usage" not in note) or None,
        }
        if is_reply:
            step |= {
                "reasoning_content": message.get("reasoning_content"),
                "tool_calls": [_call(call) for call in message.get("tool_calls") or ()] or None,
                "llm_call_count": 1 if "usage" in note else None,
                "metrics": _metrics(Usage(**note["usage"])) | ids if note.get("usage") else None,
            }
        return _present(step)

    def _content(self, message: Message) -> str | list[Json]:
        parts = parts_of(message)
        if all(part["type"] == "text" for part in parts):
            return text_of(message)
        return [self._part(part) for part in parts]

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"type": "text", "text": part["text"]}
        url = image_of(part)["url"] if part["type"] == "image_url" else ""
        if (image := _IMAGE.fullmatch(url)) and (data := _decoded(image[2])):
            source = {"media_type": f"image/{image[1]}", "path": self._save_image(data, image[1])}
            return {"type": "image", "source": source}
        what = url if url.startswith("http") else part["type"]
        return {"type": "text", "text": f"[left out of this file: {what}]"}


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return b""


def _boundary(segment: Segment, first: Segment) -> Json:
    reason = (segment.parent or {}).get("reason") or "history_rewritten"
    extra = {
        "context_management": {"type": reason, "boundary": "replace"},
        "segment": segment.name,
        "tool_definitions": function_tools(segment.tools) if segment.tools != first.tools else None,
    }
    message = f"The context was replaced ({reason}): the model sees only the steps that follow."
    return {"source": "system", "message": message, "extra": _present(extra)}


def _call(call: Json) -> Json:
    name = call["function"]["name"]
    return {"tool_call_id": call["id"], "function_name": name, "arguments": arguments_object(call)}


def _metrics(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.total_tokens - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
    }


def _token_ids(segment: Segment) -> Iterator[tuple[int, Json]]:
    for call in read_calls(segment.notes):
        ids = {"prompt_token_ids": unpack(call.prompt), "completion_token_ids": unpack(call.sampled)}
        yield call.message, {**ids, "logprobs": call.logprobs}


def _present(fields: dict[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
