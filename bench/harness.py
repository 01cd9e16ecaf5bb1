"""Starts the servers under test, loads them, and prints each ratio beside its target."""

import json
import secrets
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psutil

from tests.support.client import Client, allowance
from tests.support.postgres import free_port
from tests.support.processes import ADMIN_KEY, Server, environment, is_up, wait_for

HERE = Path(__file__).parent
SECONDS = 5
ROUNDS = 3
NO_LIMIT = 10**15

missed = []


def report(name, ratio, detail, *, at_least=None, at_most=None, unit="x"):
    is_met = (at_least is None or ratio >= at_least) and (at_most is None or ratio <= at_most)
    target = f">= {at_least:g}" if at_least else f"<= {at_most:g}" if at_most else ""
    verdict = "" if not target else "met" if is_met else "MISSED"
    print(f"{name:<58} {ratio:>7.3g}{unit:<4} {target:<9}{verdict:<7} {detail}", flush=True)
    if not is_met:
        missed.append(name)


@contextmanager
def baseline(db):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "sql_baseline:app", "--port", str(port)]
    options = ["--no-access-log", "--log-level", "warning"]
    with subprocess.Popen(
        [*command, *options], cwd=HERE, env=environment(BASELINE_DB=db)
    ) as process:
        try:
            wait_for(lambda: is_up(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@contextmanager
def runtab_server(db, *options, **settings):
    """With the baseline's one limit."""
    with Server(db, *options, **settings) as server:
        server.api = Client(server.url)
        server.api.plan(allowance(NO_LIMIT))
        yield server


def wrk(
    url, *, users=1000, connections=64, seconds=SECONDS, script=HERE / "runs.lua", key=ADMIN_KEY
):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url]
    output = subprocess.check_output([*command, "--", key, str(users), secrets.token_hex(4)])
    result = json.loads(output.splitlines()[-1])
    assert result["finished"], result
    assert not result["unexpected"], result
    return result


def load(server, **options):
    """The time that reports then need to catch up is charged to the load."""
    if isinstance(server, str):
        return wrk(server, **options)
    result = wrk(server.url, **options)
    lag = timed(server.api.spend)
    seconds = options.get("seconds", SECONDS)
    return {**result, "requestsPerSecond": result["requestsPerSecond"] * seconds / (seconds + lag)}


def side_by_side(*loads):
    """Warms each up, then takes turns, and gives the median of each figure."""
    for run in loads:
        run(seconds=2)
    rounds = [[run() for run in loads] for _ in range(ROUNDS)]
    return [
        {name: statistics.median(each[name] for each in results) for name in results[0]}
        for results in zip(*rounds, strict=True)
    ]


def report_rates(name, ours, theirs, **target):
    rates = ours["requestsPerSecond"], theirs["requestsPerSecond"]
    report(name, rates[0] / rates[1], "{:,.0f} against {:,.0f} requests/s".format(*rates), **target)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def peak_memory(process, *, itself=True):
    """Gives a function for the most MiB that the process and its children have held together."""
    root, peak, stopping = psutil.Process(process.pid), [0], Event()

    def watch():
        while not stopping.wait(0.25):
            with suppress(psutil.NoSuchProcess):
                family = [root] * itself + root.children(recursive=True)
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in family))

    Thread(target=watch, daemon=True).start()
    try:
        yield lambda: peak[0] / 2**20
    finally:
        stopping.set()
