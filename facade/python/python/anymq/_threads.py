"""The threads on which plain handlers run.

`ThreadPoolExecutor` does not suit. The interpreter joins its threads before `atexit` closes the connections that they
may be waiting for, and waits for ever for one that hangs.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

_IDLE_SECONDS = 60


class Threads:
    """It has no limit, since the engine bounds the attempts, and a thread that has timed out must hold up no other."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="anymq-handler", daemon=True).start()
        future: Future[Any] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._jobs.put((future, function))
        return future

    def wait(self, timeout: float) -> None:
        wait(self._unfinished.copy(), timeout)

    def _work(self) -> None:
        while True:
            try:
                _run(*self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                # If this fails, a job has just been promised this thread.
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


def _run(future: Future[Any], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
