"""What a subscription and a server have alike."""

from typing import Self

from anymq import _loop, _native


class Service:
    def __init__(self, native: _native.Subscription | _native.Server, owner: set["Service"]) -> None:
        self._service = native
        # Its connection holds it, so that it runs on if the program does not.
        self._owner = owner
        owner.add(self)

    async def close(self) -> None:
        """Lets the running handlers finish, and leaves all other work to the other members.

        Handlers that outlast the drain timeout are cancelled, and it raises `TimeoutError`. In one of its own
        handlers, it starts the drain and returns at once.
        """
        self._owner.discard(self)
        self._before_drain()
        await _loop.run(self._service.close())

    async def wait_closed(self) -> None:
        """Waits until it has ended: by a close, by its `limit`, or by an error that reconnecting cannot overcome."""
        await _loop.run(self._service.wait_closed())

    def _before_drain(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
