"""openJiuwen's message queue, on anymq's calls.

A runner expects a plain transport, and brings its own envelopes and reply topic. Here each of its requests becomes a
call, and each topic that it serves a server. So replies come through anymq's inbox, in order, a
cancellation finds the right server, and the runner's reply topic never exists on the broker.
"""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from os import PathLike
from typing import Any

from openjiuwen.core.runner.drunner.dmessage_queue.message import (
    DMessageType,
    DmqRequestMessage,
    DmqResponseMessage,
    ResultType,
)
from openjiuwen.core.runner.drunner.dmessage_queue.message_serializer import deserialize_message, serialize_message
from openjiuwen.core.runner.message_queue_base import MessageQueueBase, SubscriptionBase
from openjiuwen.core.runner.runner_config import get_runner_config

from anymq import errors
from anymq._loop import block
from anymq._process import logger
from anymq.calls import Request, Server
from anymq.mq import Mq, connect

MessageHandler = Callable[[Any], Awaitable[object]]


def _payload_of(message: Any) -> Any:
    """As plain JSON values, with openJiuwen's marks on its models and dates."""
    return json.loads(serialize_message(message))["payload"]


class _Subscription(SubscriptionBase):  # type: ignore[misc]
    """That of a runner's reply topic, which needs nothing of the broker."""

    handler: MessageHandler | None = None
    _is_active = False

    def set_message_handler(self, handler: MessageHandler) -> None:
        self.handler = handler

    def activate(self) -> None:
        self._is_active = True

    async def deactivate(self) -> None:
        self._is_active = False

    def is_active(self) -> bool:
        return self._is_active

    async def deliver(self, message: Any) -> None:
        if self.handler is None:
            raise errors.ConfigError("the runner's subscription has no handler; call `set_message_handler` first")
        await self.handler(message)


class _Served(_Subscription):
    """That of an agent's topic."""

    def __init__(self, mq: Mq, topic: str, replies: dict[tuple[str, str], asyncio.Queue[Any]]) -> None:
        self._mq = mq
        self._topic = topic
        self._replies = replies
        self._server: Server | None = None

    def activate(self) -> None:
        """It blocks until the group exists, since the runner does not await it, and no request may be missed."""
        if self._server is None:
            self._server = block(self._mq.serve(self._topic, invoke=self._invoke, stream=self._stream))
        super().activate()

    async def deactivate(self) -> None:
        server, self._server = self._server, None
        try:
            if server:
                await server.close()
        except errors.TimeoutError as error:
            logger.warning("the server of topic %r did not drain: %s", self._topic, error)
        await super().deactivate()

    async def _invoke(self, request: Request[Any]) -> Any:
        return [_payload_of(reply) async for reply in self._answer(request)][0]

    async def _stream(self, request: Request[Any]) -> AsyncIterator[Any]:
        async with aclosing(self._answer(request)) as replies:
            async for reply in replies:
                if not reply.last_chunk:
                    yield _payload_of(reply)

    async def _answer(self, request: Request[Any]) -> AsyncGenerator[Any, None]:
        """Hands a request to the runner, and yields what that sends to its reply topic, up to the last reply."""
        message = deserialize_message(request.message.body)
        key = (message.reply_topic, message.message_id)
        replies: asyncio.Queue[Any] = asyncio.Queue(1)
        self._replies[key] = replies
        is_over = False
        try:
            await self.deliver(message)
            while not is_over:
                reply = await replies.get()
                is_over = reply.last_chunk
                if reply.result_type == ResultType.ERROR:
                    raise errors.HandlerError(reply.error_msg, code=reply.error_code)
                yield reply
        finally:
            del self._replies[key]
            if not is_over:
                await self.deliver(DmqRequestMessage(type=DMessageType.STOP, message_id=message.message_id))


class RunnerQueue(MessageQueueBase):  # type: ignore[misc]
    def __init__(self, config: str | PathLike[str] | None) -> None:
        self._config = config
        self._connection: Mq | None = None
        self._subscriptions: dict[str, _Subscription] = {}
        # What the runner's servers send for each running call, by its reply topic and id.
        self._replies: dict[tuple[str, str], asyncio.Queue[Any]] = {}
        # The runner's own calls, by their ids.
        self._calls: dict[str, asyncio.Task[None]] = {}

    @property
    def _mq(self) -> Mq:
        if self._connection is None:
            raise errors.ClosedError("the runner's queue is not started; await Runner.start() first")
        return self._connection

    def start(self) -> None:
        if self._connection is None:
            self._connection = block(connect(self._config))
            self._pruning = asyncio.create_task(self._prune())

    async def _prune(self) -> None:
        try:
            await self._mq.prune()
        except errors.Error as error:
            logger.info("cannot remove the inboxes of crashed runners; run `anymq prune` now and then: %s", error)

    async def stop(self) -> None:
        if self._connection is None:
            return
        await self.unsubscribe_all()
        for task in self._calls.values():
            task.cancel()
        await asyncio.wait([self._pruning, *self._calls.values()])
        connection, self._connection = self._mq, None
        await connection.close()

    def subscribe(self, topic: str) -> _Subscription:
        if topic not in self._subscriptions:
            config = get_runner_config()
            is_reply_topic = topic == config.reply_topic_template().format(instance_id=config.instance_id)
            self._subscriptions[topic] = (
                _Subscription() if is_reply_topic else _Served(self._mq, self._unprefixed(topic), self._replies)
            )
        return self._subscriptions[topic]

    async def unsubscribe(self, topic: str) -> None:
        if subscription := self._subscriptions.pop(topic, None):
            await subscription.deactivate()

    def _get_subscribed_topics(self) -> list[str]:
        return list(self._subscriptions)

    async def produce_message(self, topic: str, message: Any) -> None:
        if isinstance(message, DmqResponseMessage):
            # Without a queue, the caller has gone.
            if replies := self._replies.get((topic, message.message_id)):
                await replies.put(message)
        elif not isinstance(message, DmqRequestMessage):
            raise errors.UnsupportedError(
                "the runner's queue carries only calls; publish other messages with anymq.connect"
            )
        elif message.type == DMessageType.STOP:
            if call := self._calls.get(message.message_id):
                call.cancel()
        else:
            self._start_call(topic, message)

    def _start_call(self, topic: str, request: Any) -> None:
        inbox = self._subscriptions.get(request.reply_topic)
        if inbox is None:
            raise errors.ConfigError(f"this runner does not read {request.reply_topic!r}; use its own reply topic")
        call = asyncio.create_task(_call(self._mq, self._unprefixed(topic), request, _payload_of(request), inbox))
        self._calls[request.message_id] = call
        call.add_done_callback(lambda _: self._calls.pop(request.message_id, None))

    def _unprefixed(self, topic: str) -> str:
        """The runner's `env_prefix` means what `prefix` in `mq.toml` does, so it counts once if both have it."""
        prefix = self._mq.prefix
        return topic.removeprefix(f"{prefix}.") if prefix else topic


async def _call(mq: Mq, topic: str, request: Any, payload: Any, inbox: _Subscription) -> None:
    """Makes a runner's call, and gives it the replies as its own servers would have sent them."""

    async def reply(payload: Any, last_chunk: bool, **fields: object) -> None:
        ids = {"message_id": request.message_id, "sender_id": request.receiver_id, "receiver_id": request.sender_id}
        envelope = {"__class__": "DmqResponseMessage", "payload": payload, "last_chunk": last_chunk, **ids, **fields}
        await inbox.deliver(deserialize_message(json.dumps(envelope).encode()))

    timeout = max(request.expire_at - time.time(), 0.001) if request.expire_at else None
    try:
        if not request.enable_stream:
            return await reply(await mq.invoke(topic, payload, timeout=timeout), True)
        count = 0
        async with aclosing(mq.stream(topic, payload, timeout=timeout, total_timeout=timeout)) as chunks:
            async for chunk in chunks:
                await reply(chunk, False, seq=count)
                count += 1
        await reply({}, True, seq=count)
    except errors.TimeoutError:
        pass  # The runner has the same deadline, and its own error for it.
    except Exception as error:
        code = error.code if isinstance(error, errors.Error) else errors.Error.code
        await reply({}, True, result_type="ERROR", error_code=code, error_msg=str(error))
