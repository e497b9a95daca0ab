"""Measures `groups`, `top` and `dlq summary` on one running broker, and prints a row of a table.

`integration/bench/run operate` builds the command, starts the broker, and runs this.
"""

import argparse
import fcntl
import json
import os
import pty
import statistics
import struct
import subprocess
import tempfile
import termios
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ADMIN_URLS = {"pulsar": "http://127.0.0.1:8080", "amqp": "http://127.0.0.1:15672"}
GROUPS_PER_TOPIC = 10
TOP_SECONDS = 20


class Site:
    """A configuration with a prefix of its own. What it makes stays on the broker."""

    def __init__(self, anymq: str, broker: str, folder: str) -> None:
        prefix = f"operate-{uuid.uuid4().hex[:8]}"
        self.anymq = anymq
        self.file = Path(folder, f"{prefix}.toml")
        self.toml = f'backend = "{broker}"\nprefix = "{prefix}"\n[backends.{broker}]\n'
        if broker in ADMIN_URLS:
            self.toml += f'admin_url = "{ADMIN_URLS[broker]}"\n'
        if broker == "sqlite":
            self.toml += f'path = "{folder}/anymq.db"\n'
        self.file.write_text(self.toml)

    def command(self, words: str, file: Path | None = None) -> list[str]:
        return [self.anymq, "--config", str(file or self.file), *words.split()]

    def run(self, words: str, stdin: str = "", file: Path | None = None) -> str:
        ran = subprocess.run(self.command(words, file), input=stdin, text=True, capture_output=True, check=False)
        if ran.returncode != 0:
            raise SystemExit(f"anymq {words}: {ran.stderr}")
        return ran.stdout

    def add_topics(self, numbers: range) -> None:
        """Each gets its groups, and a few messages."""

        def add(number: int) -> None:
            file = self.file.with_suffix(f".{number}.toml")
            groups = "".join(f"g{group} = {{}}\n" for group in range(GROUPS_PER_TOPIC))
            file.write_text(f"{self.toml}[topics.t{number}.declare]\n{groups}")
            self.run(f"publish t{number} --lines", "x\n" * 10, file)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(add, numbers))


def seconds_to_list(site: Site, groups: int) -> float:
    """Of a listing that is right. RabbitMQ's statistics take some seconds to count new messages."""
    for _ in range(10):
        began = time.monotonic()
        lines = site.run("groups --json").splitlines()
        seconds = time.monotonic() - began
        if [json.loads(line)["backlog"] for line in lines] == [10] * groups:
            return seconds
        time.sleep(1)
    raise SystemExit(f"the listing of {groups} groups stays wrong")


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def percent_for_top(site: Site) -> float:
    """Of one core, after its start."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 120, 0, 0))
    environment = {**os.environ, "TERM": "xterm"}
    command = ["setsid", "--ctty", *site.command("top")]
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment) as top:
        while b"100" not in os.read(master, 1 << 16):
            pass
        threading.Thread(target=lambda: all(iter(lambda: os.read(master, 1 << 16), b"")), daemon=True).start()
        before = cpu_seconds(top.pid)
        time.sleep(TOP_SECONDS)
        used = cpu_seconds(top.pid) - before
        os.write(master, b"q")
    return 100 * used / TOP_SECONDS


def mebibytes_for_summary(site: Site, letters: int) -> float:
    """The peak of the anonymous resident memory, for dead letters of 1 KiB."""
    topic = f"letters{letters}"
    consume = f"consume {topic} --group g --dead-letter-expired --concurrency 250"
    with subprocess.Popen(site.command(consume), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as consumer:
        assert consumer.stderr
        while consumer.stderr.readline() not in (b"ready\n", b""):
            pass
        threading.Thread(target=consumer.stderr.read, daemon=True).start()
        expired = json.dumps({"payload_text": "x" * 1024, "expires_at_ms": 1})
        site.run(f"publish {topic} --jsonl", f"{expired}\n" * letters)
        while json.loads(site.run(f"status {topic} g --json"))["dead_letters"] < letters:
            time.sleep(1)
        consumer.terminate()

    command = site.command(f"dlq summary {topic} g --json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as summary:
        peak = 0
        while summary.poll() is None:
            status = Path(f"/proc/{summary.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("RssAnon"))])
            time.sleep(0.01)
        if sum(json.loads(line)["count"] for line in summary.communicate()[0].splitlines()) < letters:
            raise SystemExit("the summary lacks letters")
    return peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anymq")
    parser.add_argument("broker")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site = Site(args.anymq, args.broker, folder)
        site.add_topics(range(10))
        top = percent_for_top(site)
        site.add_topics(range(10, 100))
        listing = statistics.median(seconds_to_list(site, 1000) for _ in range(3))
        few, many = (mebibytes_for_summary(site, letters) for letters in (30_000, 100_000))
    print(f"| {args.broker} | {listing:.1f} s | {top:.1f}% | {few:.0f} MiB | {many:.0f} MiB |")


if __name__ == "__main__":
    main()
