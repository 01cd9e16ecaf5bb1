"""What the relay adds to a run, and what idle machines cost a node."""

import asyncio
import http.client
import json
import statistics
import time
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from multiprocessing import Event, Process

from websockets.asyncio.client import connect

from bench.harness import load, report, report_rates, runtab_server, side_by_side
from bench.machines import ADVERTS, paired_tokens
from tests.support.client import ok
from tests.support.processes import ADMIN_KEY
from tests.support.relay import WorkerProcess
from tests.support.stand_ins import StandIns

RUNS = 300


def timer(url, path, body, marker):
    """Gives a function for the seconds until the marker arrives, on one kept connection."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    content, headers = json.dumps(body).encode(), {"Authorization": f"Bearer {ADMIN_KEY}"}

    def measure(pause=0.005):
        start, received = time.perf_counter(), b""
        connection.request("POST", path, content, headers)
        response = connection.getresponse()
        while marker not in received:
            more = response.read1()
            assert more, received
            received += more
        seconds = time.perf_counter() - start
        response.read()
        time.sleep(pause)
        return seconds

    return measure


def first_text(cluster, folder):
    with runtab_server(cluster.new_database()) as server, StandIns(folder) as tools:
        model = tools.model_server(delay=0.01)  # A model's words do not all come at once.
        with WorkerProcess(server.api, tools):
            timers = [
                timer(server.url, "/v1/relay", {"user": "u", "prompt": "Hi"}, b"Hello"),
                timer(model.url, "/v1/chat/completions", {"model": "llama"}, b"Hello"),
                timer(server.url, "/v1/runs", {"user": "other"}, b"serve_in_app"),
            ]
            unpaced = statistics.median(timers[-1](pause=0) for _ in range(RUNS)) * 1000
            rounds = [[measure() for measure in timers] for _ in range(RUNS)]
    relayed, direct, check = (statistics.median(each) * 1000 for each in zip(*rounds, strict=True))
    detail = f"{relayed - direct:.2f} ms added; a check takes {check:.2f} ms"
    report(
        "time to first text that the relay adds, in checks",
        (relayed - direct) / check,
        detail,
        at_most=5,
    )
    detail = f"such a check takes {unpaced:.2f} ms"
    report("the same, in checks made back to back", (relayed - direct) / unpaced, detail, at_most=5)


def hold(url, tokens, all_connected):
    async def connect_all():
        async with AsyncExitStack() as stack:
            for token in tokens:
                headers = {"Authorization": token}
                socket = connect(url, additional_headers=headers, proxy=None, ping_interval=15)
                await stack.enter_async_context(socket)
            all_connected.set()
            await asyncio.Future()

    asyncio.run(connect_all())


@contextmanager
def idle(server, tokens):
    url, all_connected = server.url.replace("http", "ws") + "/v1/machine/connect", Event()
    holder = Process(target=hold, args=(url, tokens, all_connected))
    holder.start()
    try:
        assert all_connected.wait(120)
        yield
    finally:
        holder.kill()


def idle_machines(cluster, folder):
    with (
        runtab_server(cluster.new_database()) as plain,
        runtab_server(cluster.new_database()) as holding,
        idle(holding, list(paired_tokens(holding.api, ADVERTS[:1], "owner"))),
    ):
        # Long enough for every turn to take in a round of pings and heartbeats.
        results = side_by_side(*(partial(load, server, seconds=15) for server in (holding, plain)))
        assert ok(holding.api.get("/v1/users/owner-1/machines"))["machines"][0]["awake"]
    report_rates("holding 1,000 idle machines, against none", *results, at_least=0.8)


BENCHMARKS = [first_text, idle_machines]
