"""A stream that ends with its process."""

from collections.abc import Mapping, Sequence

from mimoagent.environments.stream import ProcessStream


class DirectStream(ProcessStream):
    """With no engine in between, the process's children hold our pipe, and would keep the stream open."""

    def __init__(self, argv: Sequence[str], env: Mapping[bytes, bytes]) -> None:
        super().__init__(argv, env=env)
        self._last_output = b""
        self.process.exited.add_done_callback(lambda _: self._end_output())

    async def read(self) -> bytes:
        if not (data := await super().read()):
            data, self._last_output = self._last_output, b""
        return data

    def _end_output(self) -> None:
        output = self.process.pipes[1]
        self._last_output += output.read_now() or b""
        output.close()
