"""A group's dead letters."""

from anymq import _loop, _native
from anymq.message import Message


class DeadLetters:
    """The dead letters of one group that pass the filters."""

    def __init__(self, native: _native.DeadLetters) -> None:
        self._native = native

    async def redrive(self) -> int:
        """Sends them to their group again, and to no other. It gives their number."""
        return await _loop.run(self._native.redrive())

    async def purge(self) -> int:
        """Deletes them, and gives their number."""
        return await _loop.run(self._native.purge())

    async def list(self) -> list[Message]:
        """They stay where they are. Each has its reason in `error_msg`."""
        return [Message(letter) for letter in await _loop.run(self._native.list())]
