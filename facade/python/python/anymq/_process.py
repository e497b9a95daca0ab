"""What a process has once: the threads for anymq's logs and for plain handlers, and the clean-up at exit."""

import atexit
import logging
import os
import selectors
import threading

from anymq import _loop, _native
from anymq._service import Service
from anymq._threads import Threads
from anymq.errors import Error

logger = logging.getLogger("anymq")

_EXIT_TIMEOUT = 5


def _log(line: tuple[int, str]) -> None:
    level, text = line
    logger.log(level, "%s", text)


class _LogThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="anymq-logs", daemon=True)
        self._mailbox = _native.Mailbox()
        self._is_stopping = False
        _native.forward_logs(self._mailbox, _log)

    def run(self) -> None:
        with selectors.PollSelector() as selector:
            selector.register(self._mailbox.fileno(), selectors.EVENT_READ)
            while not self._is_stopping:
                selector.select()
                _loop.deliver(self._mailbox)
        _loop.deliver(self._mailbox)

    def stop(self) -> None:
        """The interpreter aborts if it ends while a daemon thread is writing to a stream."""
        self._is_stopping = True
        self._mailbox.ring()
        self.join()


class _Process:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._connections: dict[_native.Connection, set[Service]] = {}
        self._log_thread: _LogThread | None = None
        self._lock = threading.Lock()
        self.handler_threads = Threads()

    def start_logging(self) -> None:
        with self._lock:
            if self._log_thread is None:
                self._log_thread = _LogThread()
                self._log_thread.start()

    def hold(self, connection: _native.Connection) -> set[Service]:
        """Keeps a connection open, and the services in the result running, even if the program holds none of them."""
        return self._connections.setdefault(connection, set())

    def let_go(self, connection: _native.Connection) -> None:
        self._connections.pop(connection, None)

    def end(self) -> None:
        """Sends the last acks and cancellations of the connections that the program has left open."""
        _loop.close_mailboxes()
        try:
            for connection in list(self._connections):
                try:
                    connection.close(timeout=_EXIT_TIMEOUT).wait(None)
                except Error as error:
                    logger.warning("a connection that was open at exit did not close cleanly: %s", error)
            self.handler_threads.wait(_EXIT_TIMEOUT)
        finally:
            if self._log_thread:
                self._log_thread.stop()


process = _Process()
atexit.register(process.end)
os.register_at_fork(after_in_child=process.reset)
