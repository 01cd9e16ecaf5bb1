"""A run through the Python client, against the same two requests made with httpx."""

import asyncio
import statistics
import time
from uuid import uuid4

import httpx

from bench.harness import report, runtab_server
from runtab_client import AsyncRuntab, Runtab
from tests.support.client import usage
from tests.support.processes import ADMIN_KEY

RUNS = 1500
USED = usage(inputTokens=1500, outputTokens=300)


def _keyed(path, body):
    return {"url": path, "json": body, "headers": {"Idempotency-Key": uuid4().hex}}


def _start():
    return _keyed("/v1/runs", {"user": "bare"})


def _finish(started):
    return _keyed(f"/v1/runs/{started.json()['run']['id']}/finish", {"usage": USED})


async def _compare(name, ours, bare):
    seconds = {ours: [], bare: []}
    for _ in range(RUNS):
        for run, taken in seconds.items():
            start = time.perf_counter()
            assert (await run())["status"] == "completed"
            taken.append(time.perf_counter() - start)
    medians = [1000 * statistics.median(each) for each in seconds.values()]
    detail = "{:.2f} against {:.2f} ms a run".format(*medians)
    report(
        f"a run through {name}, against bare httpx", medians[0] / medians[1], detail, at_most=1.3
    )


async def _both(url, spool):
    options = {"base_url": url, "headers": {"Authorization": f"Bearer {ADMIN_KEY}"}}

    async def blocking():
        with runtab.run("sdk") as run:
            return run.finish(USED)

    async def bare_blocking():
        return http.post(**_finish(http.post(**_start()))).json()["run"]

    async def awaiting():
        async with runtab.run("sdk") as run:
            return await run.finish(USED)

    async def bare_awaiting():
        return (await http.post(**_finish(await http.post(**_start())))).json()["run"]

    with Runtab(url, ADMIN_KEY, spool=spool) as runtab, httpx.Client(**options) as http:
        await _compare("Runtab", blocking, bare_blocking)
    async with (
        AsyncRuntab(url, ADMIN_KEY, spool=spool) as runtab,
        httpx.AsyncClient(**options) as http,
    ):
        await _compare("AsyncRuntab", awaiting, bare_awaiting)


def python_client(cluster, folder):
    with runtab_server(folder / "runtab.db") as server:
        asyncio.run(_both(server.url, folder / "spool"))


BENCHMARKS = [python_client]
