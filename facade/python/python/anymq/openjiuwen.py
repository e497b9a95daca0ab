"""openJiuwen's runner on any backend."""

import importlib.metadata
import os
import warnings
from pathlib import Path
from typing import Any

_TESTED_VERSION = "0.1.19.post2"

_config: Path | None = None
_is_installed = False


def install(config: str | os.PathLike[str] | None = None) -> None:
    """Has a runner whose queue type is "anymq" run on the backend that `config`, the path of an `mq.toml`, names.

    Call it before `Runner.start()`. openJiuwen has no way to register a queue, so this wraps its factory. It also
    adds the attribute that openJiuwen's servers lack to send an error reply.
    """
    global _config, _is_installed
    try:
        version = importlib.metadata.version("openjiuwen")
    except importlib.metadata.PackageNotFoundError:
        raise ModuleNotFoundError(f"openJiuwen is missing: pip install openjiuwen=={_TESTED_VERSION}") from None
    if version != _TESTED_VERSION:
        warnings.warn(f"anymq is tested with openjiuwen {_TESTED_VERSION}, and this is {version}", stacklevel=2)
    _config = None if config is None else Path(config).absolute()
    if not _is_installed:
        _patch()
        _is_installed = True


def _patch() -> None:
    from openjiuwen.core.common.exception.errors import BaseError
    from openjiuwen.core.runner.drunner.dmessage_queue.message_queue_factory import MessageQueueFactory

    from anymq._runner_queue import RunnerQueue

    create_stock_queue = MessageQueueFactory.create

    def create(config: Any) -> Any:
        return RunnerQueue(_config) if config.type.lower() == "anymq" else create_stock_queue(config)

    MessageQueueFactory.create = staticmethod(create)
    BaseError.__getattr__ = _missing_attribute


def _missing_attribute(error: Any, name: str) -> Any:
    if name != "error_code":
        raise AttributeError(f"{type(error).__name__!r} object has no attribute {name!r}")
    return error.code
