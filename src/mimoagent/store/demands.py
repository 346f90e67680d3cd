"""What is fit to train on. Exports, a pool's groups and the viewer's loss mask all decide it here."""

from collections.abc import Sequence
from dataclasses import dataclass

from mimoagent.store.result import Result
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.sequences import NOT_TRAINABLE, SECRET_MASKED

DAMAGED = "damaged files"
NO_SEGMENT = "no segment is left"


@dataclass(frozen=True, slots=True, kw_only=True)
class Demands:
    """What an output asks of a rollout and its segments. Each method gives the reason for a refusal."""

    roles: Sequence[str] = ("policy", "side", "judge", "user")
    reward: bool = False
    unfit_flags: Sequence[str] = ()
    reply: bool = False
    token_ids: bool = False

    def refuses(self, result: Result) -> str | None:
        if self.reward and result.reward is None:
            return "no reward"
        return next((flag for flag in self.unfit_flags if flag in result.flags), None)

    def refuses_segment(self, segment: Segment) -> str | None:
        if segment.role not in self.roles:
            return f"role {segment.role}"
        replies = [note for note in segment.notes if "usage" in note]
        if self.reply and not replies:
            return "no reply"
        if self.token_ids and not all("sampled" in note.get("tokens", ()) for note in replies):
            return "no token ids (see model.token_capture)"
        return None


FOR_TEXT = Demands(roles=["policy"], reward=True, unfit_flags=[SECRET_MASKED], reply=True)
FOR_TOKENS = Demands(
    roles=["policy"], reward=True, unfit_flags=[SECRET_MASKED, NOT_TRAINABLE], reply=True, token_ids=True
)


def peers_key(result: Result) -> tuple[object, ...]:
    """An advantage compares only the rollouts of one group that had the same config and the same row."""
    return result.instance_id, result.request, result.config, result.config_digest, result.task_digest
