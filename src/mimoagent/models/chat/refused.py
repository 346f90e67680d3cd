"""Fields that one server of Chat takes and another refuses, where the difference means nothing to a user."""

import logging
import re
from collections.abc import Sequence

from mimoagent.models.chat.request import additions_to
from mimoagent.models.failures import Failure
from mimoagent.models.meanings import UNKNOWN_FIELD
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message

log = logging.getLogger(__name__)

_STAND_INS = {
    "max_completion_tokens": "max_tokens",
    "max_tokens": "max_completion_tokens",
    "stream_options": None,
}


class RefusedFields:
    """What an endpoint has refused by name. One instance serves a whole run."""

    def __init__(self) -> None:
        self.names = frozenset[str]()

    def learn(self, failure: Failure, fields: Json, messages: Sequence[Message]) -> None:
        if not UNKNOWN_FIELD.search(str(failure)):
            return
        sent = {name for name in _STAND_INS if name in fields and _STAND_INS[name] not in self.names}
        sent.update(*(additions_to(message) for message in messages))
        for name in (sent - self.names - {"content"}) & set(re.findall(r"\w+", str(failure))):
            instead = f"{_STAND_INS[name]} takes its place" if _STAND_INS.get(name) else "it is left out"
            log.warning("The endpoint refuses the field %s, so from now on %s.", name, instead)
            self.names |= {name}

    def replaced_in(self, fields: Json) -> Json:
        for name in self.names & _STAND_INS.keys():
            if (stand_in := _STAND_INS[name]) and fields.get(name) is not None:
                fields = {**fields, stand_in: fields[name]}
            fields = {**fields, name: None}
        return fields
