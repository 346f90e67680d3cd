"""The list of tasks that a model keeps for itself with the `task` tool."""

from dataclasses import dataclass, field
from typing import Literal

from mimoagent.errors import ToolError

Status = Literal["open", "in_progress", "blocked", "done", "abandoned"]
_TERMINAL = ("done", "abandoned")
_STATUS_AFTER: dict[str, Status] = {
    "start": "in_progress",
    "block": "blocked",
    "unblock": "open",
    "done": "done",
    "abandon": "abandoned",
}


@dataclass
class Item:
    id: str
    summary: str
    status: Status = "open"
    events: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.id} [{self.status}] {self.summary}"


class TaskList:
    def __init__(self) -> None:
        self._items: dict[str, Item] = {}

    def get(self, item_id: str) -> Item:
        if item_id not in self._items:
            raise ToolError(
                f"there is no task {item_id!r}. The tasks are: {', '.join(self._items) or 'none'}."
            )
        return self._items[item_id]

    def create(self, summary: str, parent_id: str | None) -> Item:
        prefix = f"{self.get(parent_id).id}." if parent_id else "T"
        siblings = sum(name.rstrip("0123456789") == prefix for name in self._items)
        item = Item(f"{prefix}{siblings + 1}", summary)
        self._items[item.id] = item
        return item

    def select(self, status: Status | None, include_terminal: bool) -> list[Item]:
        items = sorted(self._items.values(), key=lambda item: [int(n) for n in item.id[1:].split(".")])
        if status:
            return [item for item in items if item.status == status]
        return [item for item in items if include_terminal or item.status not in _TERMINAL]

    def advance(self, item_id: str, action: str, remark: str | None) -> Item:
        item = self.get(item_id)
        if item.status in _TERMINAL:
            raise ToolError(f"{item.id} is already {item.status}. Create a new task.")
        if action == "unblock" and item.status != "blocked":
            raise ToolError(f"{item.id} is not blocked.")
        item.status = _STATUS_AFTER[action]
        item.events.append(f"{action}: {remark}" if remark else action)
        return item
