"""Gives each request the segment that it continues, or a new one."""

from collections.abc import Sequence

from mimoagent.gateway.history import Node
from mimoagent.gateway.lineage import Aside, Origin, Thread, asks_for_summary, origin_of
from mimoagent.models.reasoning import without_bound_reasoning
from mimoagent.trajectory.messages import Message, ToolSchema, text_of
from mimoagent.trajectory.recorder import Recorder, Role, Segment


class Threads:
    """The first conversation with tools is the main one.

    One without tools that comes sooner may be a title call, or the work of a CLI that has no tools. It is
    `undecided`, and waits in a recorder of its own until it is continued or the main one begins.
    """

    def __init__(self, recorder: Recorder, name: str, role: Role) -> None:
        self._recorder = recorder
        self._name = name
        self._role = role
        self._threads: list[Thread] = []
        """In the order of their last use."""
        self._recorded: set[Node] = set()
        self._given_in: dict[Node, tuple[Segment, int]] = {}
        """For each reply: the segment in which the model gave it, and its place there."""

    @property
    def last_text(self) -> str:
        for kind in ("main", "undecided"):
            for thread in reversed(self._threads):
                for node in reversed(thread.nodes) if thread.kind == kind else ():
                    if node.origin and (text := text_of(node.message)).strip():
                        return text
        return ""

    def begin_call(self, path: list[Node], tools: Sequence[ToolSchema], is_side: bool) -> Thread:
        """The thread whose segment now holds exactly `path`. It is busy until `end_call`."""
        aside: Aside = "side_call" if is_side else "summary" if asks_for_summary(path) else None
        thread = self._continued(path, tools, aside) or self._start(path, tools, aside)
        if thread.kind == "undecided" and any(node.origin for node in thread.nodes):
            self._adopt(thread, Origin("main"))
        for node in path[len(thread.nodes) :]:
            # A reply that reaches a segment by this way was given in another.
            note = {"copied": True} if node.origin or node in self._recorded else {}
            thread.recorder.append(thread.segment, self._valid_in(thread, node), **note)
            thread.nodes.append(node)
            self._recorded.add(node)
        thread.busy = True
        self._touch(thread)
        return thread

    def end_call(self, thread: Thread, reply: Node | None) -> None:
        thread.busy = False
        if reply:
            self._given_in[reply] = thread.segment, len(thread.nodes)
            thread.nodes.append(reply)
        self._touch(thread)

    def close(self) -> None:
        """Ends the record. If no conversation has shown itself to be the main one, the longest becomes it."""
        if not self._has_main() and (waiting := self._waiting()):
            size = {thread: sum(len(text_of(node.message)) for node in thread.nodes) for thread in waiting}
            self._adopt(max(waiting, key=size.__getitem__), Origin("main"))
        self._settle()

    def _valid_in(self, thread: Thread, node: Node) -> Message:
        """The node's message, with its signed thinking only if it follows what it was signed after."""
        stripped, segment = without_bound_reasoning(node.message), thread.segment
        if stripped is node.message:
            return stripped
        if node.origin:
            home, place = self._given_in[node.origin]
            is_valid = home.tools == segment.tools and home.messages[:place] == segment.messages
        else:  # The CLI vouches for it, but only after the history as the CLI sent it.
            is_valid = segment.messages == [earlier.message for earlier in thread.nodes]
        return node.message if is_valid else stripped

    def _continued(self, path: list[Node], tools: Sequence[ToolSchema], aside: Aside) -> Thread | None:
        fitting = (
            thread
            for thread in reversed(self._threads)
            if 0 < len(thread.nodes) <= len(path)
            and path[len(thread.nodes) - 1] is thread.nodes[-1]
            and not thread.busy
            and thread.aside == aside
            and thread.segment.tools == tools
        )
        return max(fitting, key=lambda thread: len(thread.nodes), default=None)

    def _start(self, path: list[Node], tools: Sequence[ToolSchema], aside: Aside) -> Thread:
        if self._has_main():
            origin = origin_of(path, tools, aside, self._threads)
        else:
            origin = Origin("side" if aside else "main" if tools else "undecided")
        recorder = Recorder()
        thread = Thread("undecided", recorder, recorder.segment(tools=tools), aside=aside)
        if origin.kind != "undecided":
            self._adopt(thread, origin)
        self._threads.append(thread)
        return thread

    def _adopt(self, thread: Thread, origin: Origin) -> None:
        """Moves a thread into the rollout's record."""
        parent = origin.parent.segment if origin.parent else None
        segment = self._recorder.segment(
            parent.agent if parent and origin.continues else self._new_agent(origin),
            thread.segment.tools,
            role="side" if origin.kind == "side" and self._role == "policy" else self._role,
            parent=parent,
            **origin.link,
        )
        for message, note in zip(thread.segment.messages, thread.segment.notes, strict=True):
            self._recorder.append(segment, message, **note)
        thread.kind, thread.recorder, thread.segment = origin.kind, self._recorder, segment

    def _new_agent(self, origin: Origin) -> str:
        if origin.kind == "main":
            return self._name
        if origin.parent and origin.link["reason"] == "summary":
            return f"{origin.parent.segment.agent}.summary"
        prefix = "" if self._name == "main" else f"{self._name}/"
        if origin.kind == "side":
            return f"{prefix}side"
        taken = {segment.agent for segment in self._recorder.segments.values()}
        names = (f"{prefix}subagent_{number}" for number in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def _touch(self, thread: Thread) -> None:
        self._threads.remove(thread)
        self._threads.append(thread)
        self._settle()

    def _settle(self) -> None:
        for thread in self._waiting() if self._has_main() else ():
            self._adopt(thread, Origin("side"))

    def _waiting(self) -> list[Thread]:
        return [thread for thread in self._threads if thread.kind == "undecided" and not thread.busy]

    def _has_main(self) -> bool:
        return any(thread.kind == "main" for thread in self._threads)
