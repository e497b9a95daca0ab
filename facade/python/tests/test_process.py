"""Scripts, signals, forks and exits."""

import asyncio
import os
import signal
import subprocess

import pytest
from support import PATIENCE, URLS, across_processes, line, python, run, soon

import anymq


@across_processes
async def test_a_script_publishes_and_calls_without_a_loop(mq, config):
    await mq.serve("t", invoke=lambda request: request.payload + 1, stream=lambda request: range(request.payload))
    await mq.declare("jobs", "workers")
    script = """
        import anymq
        with anymq.connect_blocking("mq.toml") as mq:
            mq.publish("jobs", "x")
            print(mq.invoke("t", 1), list(mq.stream("t", 3)), next(mq.stream("t", 10**9)))
    """
    assert await asyncio.to_thread(run, config, *python(script)) == "2 [0, 1, 2] 0\n"
    with await soon(anext(await mq.subscribe("jobs", "workers"))) as delivery:
        assert (delivery.message.body, delivery.message.app_id) == (b"x", "python")


WORKER = """
    import asyncio, sys, anymq

    async def work(delivery):
        print("started")
        await stopping.wait()
        await asyncio.sleep(0.2)
        print("finished")

    async def main():
        global stopping
        stopping = asyncio.Event()
        async with await anymq.connect("mq.toml") as mq:
            await mq.subscribe("jobs", "workers", work, ordered=True)
            try:
                await {wait}
            finally:
                stopping.set()

    asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("backend", "wait", "number", "status"),
    [
        *((backend, "asyncio.Future()", signal.SIGINT, -signal.SIGINT) for backend in [*URLS, "sqlite"]),
        ("sqlite", "anymq.wait_for_signal()", signal.SIGINT, 0),
        ("sqlite", "anymq.wait_for_signal()", signal.SIGTERM, 0),
    ],
)
async def test_a_signal_drains(mq, spawn, wait, number, status):
    await mq.declare("jobs", "workers", ordered=True)
    await mq.publish_all("jobs", [anymq.Message(text, key="k") for text in "ab"])
    worker = spawn(*python(WORKER.format(wait=wait)))
    assert await line(worker.stdout) == "started"
    worker.send_signal(number)
    assert (await soon(asyncio.to_thread(worker.wait)), worker.stdout.read()) == (status, "finished\n")
    with await soon(anext(await mq.subscribe("jobs", "workers", ordered=True))) as delivery:
        assert delivery.message.body == b"b"


@pytest.mark.parametrize("backend", ["sqlite"])
async def test_ctrl_c_interrupts_a_blocking_call(mq, spawn):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def hang(_):
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    await mq.serve("t", invoke=hang)
    caller = spawn(*python("import anymq; anymq.connect_blocking('mq.toml').invoke('t', timeout=0)"))
    await soon(started.wait())
    caller.send_signal(signal.SIGINT)
    await soon(cancelled.wait())
    assert await soon(asyncio.to_thread(caller.wait)) == -signal.SIGINT


@pytest.mark.parametrize("backend", URLS)
def test_after_a_fork_a_handle_is_refused_and_both_processes_can_go_on(config):
    script = """
        import os, sys, warnings, anymq
        warnings.simplefilter("ignore", DeprecationWarning)
        mq = anymq.connect_blocking("mq.toml")
        mq.publish("t", "before")
        if os.fork() == 0:
            try:
                mq.publish("t", "inherited")
            except anymq.ClosedError as error:
                print(error)
            del mq
            print(anymq.connect_blocking("mq.toml").publish("t", "child").decode_text())
            sys.exit()
        print(os.wait()[1], mq.publish("t", "parent").decode_text())
    """
    refusal, *rest = run(config, *python(script)).splitlines()
    assert "connect again in the child" in refusal and rest == ["child", "0 parent"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_child_may_use_sqlite_only_if_no_file_was_open_at_the_fork(config):
    script = """
        import os, sys, warnings, anymq
        warnings.simplefilter("ignore", DeprecationWarning)

        def connect_in_a_child():
            if os.fork() == 0:
                try:
                    print(anymq.connect_blocking("mq.toml").publish("t", "child").decode_text())
                except anymq.UnsupportedError as error:
                    print(error)
                sys.exit()
            os.wait()

        mq = anymq.connect_blocking("mq.toml")
        connect_in_a_child()
        mq.close()
        connect_in_a_child()
    """
    refusal, published = run(config, *python(script)).splitlines()
    assert "`spawn`" in refusal and published == "child"


def test_an_exit_does_not_wait_for_ever_for_handlers_on_threads(config):
    script = """
        import asyncio, itertools, threading, anymq

        async def main():
            global chunks
            mq, started = await anymq.connect("mq.toml"), threading.Semaphore(0)
            hang = lambda _: (started.release(), threading.Event().wait())
            await mq.serve("s", invoke=hang, stream=lambda _: itertools.count())
            await mq.subscribe("t", "g", lambda _: anymq.BlockingMq(mq).invoke("s", timeout=0))
            await mq.publish("t", "x")
            await asyncio.to_thread(started.acquire)
            chunks = mq.stream("s")
            print(await anext(chunks))

        asyncio.new_event_loop().run_until_complete(main())
    """
    assert run(config, *python(script)) == "0\n"


def test_waiting_for_a_signal_leaves_the_programs_own_handler_in_place(config):
    script = """
        import asyncio, os, signal, anymq

        async def main():
            came = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, came.set)
            waiting = asyncio.create_task(anymq.wait_for_signal())
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
            os.kill(os.getpid(), signal.SIGTERM)
            print(await came.wait())

        asyncio.run(main())
    """
    assert run(config, *python(script)) == "True\n"


LEAVING_ALL_OPEN = """
    import asyncio, itertools, sys, threading, anymq

    async def hang(_):
        busy.set()
        await asyncio.Future()

    async def flood(mq):
        while True:
            await mq.publish("flood", "x")

    async def main():
        global busy, chunks, flooding
        busy = asyncio.Event()
        mq = await anymq.connect("mq.toml")
        await mq.broadcast("t", hang)
        await mq.publish("t", "x")
        await busy.wait()
        flooding = asyncio.create_task(flood(mq))
        threading.Thread(target=publish_for_ever, args=[anymq.BlockingMq(mq)], daemon=True).start()
        await asyncio.sleep(int(sys.argv[1]) % 7 / 1000)

    def publish_for_ever(mq):
        try:
            while True:
                mq.publish("flood", "x")
        except anymq.Error:
            pass

    match int(sys.argv[1]) % 3:
        case 0: asyncio.run(main())
        case 1: asyncio.new_event_loop().run_until_complete(main())
        case 2: anymq.connect_blocking("mq.toml").publish("t", "x")
    sys.exit(3)
"""


@pytest.mark.parametrize(("backend", "exits"), [("memory", 150), ("sqlite", 38), *((name, 3) for name in URLS)])
def test_exits_with_everything_open_neither_crash_nor_hang(config, exits):
    for number in range(int(os.environ.get("ANYMQ_TEST_EXITS", exits))):
        command = [*python(LEAVING_ALL_OPEN), str(number)]
        done = subprocess.run(command, cwd=config.parent, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 3 and "panic" not in done.stderr, (number, done.stderr)


def test_a_subscription_ends_with_its_loop_and_the_connection_serves_the_next(config):
    mq = asyncio.run(anymq.connect(config))
    subscription = asyncio.run(mq.subscribe("t", "g", print))

    async def later():
        async with mq:
            await mq.publish("t", "x")
            await soon(subscription.wait_closed())
            return (await mq.status("t", "g")).backlog

    assert asyncio.run(later()) == 1
