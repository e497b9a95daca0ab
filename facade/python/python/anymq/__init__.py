"""One messaging API for Apache Pulsar, RabbitMQ, Apache RocketMQ, Apache Kafka, SQLite and memory.

Start with `connect`, or with `connect_blocking` in a program that has no event loop.
"""

from anymq import openjiuwen
from anymq._native import VERSION as _VERSION
from anymq._native import GroupStatus, Origin, RetryPolicy, SubscriptionStats
from anymq.blocking import BlockingMq, connect_blocking
from anymq.calls import Agent, Request, Server
from anymq.dead_letters import DeadLetters
from anymq.errors import (
    AlreadySubscribedError,
    AuthError,
    BackendError,
    ClosedError,
    ConfigError,
    ConflictError,
    DecodeError,
    Error,
    HandlerError,
    IncompleteError,
    InternalError,
    InvalidMessageError,
    InvalidNameError,
    NotFoundError,
    OverloadedError,
    PermanentError,
    QueueFullError,
    RejectedError,
    ReleaseError,
    RemoteError,
    TimeoutError,
    TooLargeError,
    UnavailableError,
    UnsupportedError,
)
from anymq.message import Message
from anymq.mq import Mq, connect, wait_for_signal
from anymq.subscription import Deliveries, Delivery, PendingDelivery, Subscription

__version__ = _VERSION

__all__ = [
    "Agent",
    "AlreadySubscribedError",
    "AuthError",
    "BackendError",
    "BlockingMq",
    "ClosedError",
    "ConfigError",
    "ConflictError",
    "DeadLetters",
    "DecodeError",
    "Deliveries",
    "Delivery",
    "Error",
    "GroupStatus",
    "HandlerError",
    "IncompleteError",
    "InternalError",
    "InvalidMessageError",
    "InvalidNameError",
    "Message",
    "Mq",
    "NotFoundError",
    "Origin",
    "OverloadedError",
    "PendingDelivery",
    "PermanentError",
    "QueueFullError",
    "RejectedError",
    "ReleaseError",
    "RemoteError",
    "Request",
    "RetryPolicy",
    "Server",
    "Subscription",
    "SubscriptionStats",
    "TimeoutError",
    "TooLargeError",
    "UnavailableError",
    "UnsupportedError",
    "connect",
    "connect_blocking",
    "openjiuwen",
    "wait_for_signal",
]
