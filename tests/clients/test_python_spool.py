# ruff: noqa: F401, F811
import asyncio
import json
import subprocess
import sys
import threading

import pytest

from runtab_client import AsyncRuntab, MemoryStore, Runtab, RuntabError, SpoolFull, Unavailable
from tests.clients.python_support import ledger, only_run, runtab, tap, user
from tests.support.client import DOLLAR, Client, allowance, ok, usage
from tests.support.postgres import free_port
from tests.support.processes import ADMIN_KEY, Server, environment, wait_for

# Each line names a usage before it is reported, and again once the client has taken it.
APP = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from runtab_client import Runtab

runtab = Runtab(timeout=0.5, fail_open=True)

def serve(number):
    with runtab.run("u", tags={"n": str(number)}) as run:
        for part, report in ((1, run.turn), (1000, run.finish)):
            os.write(1, f"begun {number} {part}\\n".encode())
            report({"model": "m", "costMicros": part})
            os.write(1, f"taken {number} {part}\\n".encode())

with ThreadPoolExecutor(4) as pool:
    list(pool.map(serve, range(int(sys.argv[1]), int(sys.argv[2]))))
"""


def test_usage_counts_once_after_runtab_and_then_the_app_are_killed(tmp_path):
    port, db, lines = free_port(), tmp_path / "runtab.db", []
    url = f"http://127.0.0.1:{port}"
    settings = environment(RUNTAB_URL=url, RUNTAB_API_KEY=ADMIN_KEY, RUNTAB_SPOOL_DIR=str(tmp_path))

    def app(first):
        command = [sys.executable, "-c", APP, str(first), "1000"]
        return subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True)

    with Server(db, "--port", port) as server, Client(url) as api:
        api.plan(allowance(1000 * DOLLAR))
        with app(0) as process:
            for line in process.stdout:
                lines.append(line.split())
                if len(lines) == 1600:
                    server.kill()
                if len(lines) == 2400:
                    process.kill()
    assert process.returncode == -9
    assert list(tmp_path.glob("*/*.json"))

    with Server(db, "--port", port), Client(url) as api:
        with app(max(int(number) for _, number, _ in lines) + 1) as process:
            lines += [line.split() for line in process.stdout]
        assert process.returncode == 0
        with Runtab(url, ADMIN_KEY, spool=tmp_path) as runtab:
            assert runtab.flush(30)
        costs = {row["tag.n"]: row["costMicros"] for row in api.spend("tag.n")}
    counted = {(n, "1"): cost % 1000 for n, cost in costs.items()}
    counted |= {(n, "1000"): cost // 1000 for n, cost in costs.items()}
    begun, taken = ({(n, p) for s, n, p in lines if s == state} for state in ("begun", "taken"))
    assert max(counted.values()) == 1
    assert taken <= {each for each, times in counted.items() if times} <= begun
    assert len(taken) > 1980
    assert not list(tmp_path.glob("*/refused/*"))


@pytest.mark.parametrize("status", [401, 500, 503])
def test_reports_wait_privately_and_go_in_order(ledger, tap, user, tmp_path, status):
    with Runtab(tap.url, ADMIN_KEY, spool=tmp_path, timeout=0.5) as runtab:
        with runtab.run(user) as run:
            tap.refusing = {"turns": status}
            assert run.turn(usage(1))
            assert run.finish(usage(2)) is None
        assert not runtab.flush(0.1)
        assert only_run(ledger, user)["status"] == "open"
        files = list(tmp_path.glob("*/*.json"))
        assert [each.stat().st_mode & 0o777 for each in files] == [0o600] * 2
        assert not any(ADMIN_KEY in each.read_text() for each in files)
        with Runtab(ledger.url, ADMIN_KEY, spool=tmp_path):  # Another address has another spool.
            pass
        assert ledger.meter(user)[0] == 0
        tap.refusing = {}
        wait_for(lambda: not list(tmp_path.glob("*/*.json")))
    assert ledger.meter(user)[:2] == (3, 0)


def test_admission_fails_closed_unless_told_otherwise(ledger, tap, user):
    options = {"spool": MemoryStore(), "timeout": 0.3, "spool_limit": 2}
    tap.refusing = {"runs": 503, "usage": 503}
    with Runtab(tap.url, ADMIN_KEY, **options) as closed, pytest.raises(Unavailable):
        closed.run(user).__enter__()
    with Runtab(tap.url, ADMIN_KEY, fail_open=True, **options) as runtab:
        with runtab.run(user) as run:
            assert run.id is None
            assert all(run.turn(usage(4)) for _ in range(3))
        with pytest.raises(SpoolFull):
            runtab.run(user).__enter__()
        tap.refusing = {}
        assert runtab.flush(10)
        with pytest.raises(RuntabError, match="holdSeconds"):
            runtab.run(user, holdSeconds=-1).__enter__()
    assert ledger.costs(user=user) == {"app": (3, 12)}


def test_finish_of_a_run_that_was_finished_otherwise_goes_as_a_turn(ledger, runtab, user):
    with runtab.run(user) as run:
        run.turn(usage(1))
        ok(ledger.finish({"id": run.id}, outcome="cancelled"))
        run.finish(usage(2))
    assert ledger.meter(user)[:2] == (3, 0)


def test_refused_report_is_set_aside_and_frees_the_hold(ledger, runtab, user, tmp_path, caplog):
    with runtab.run(user, estimateMicros=500) as run:
        run.finish({"model": "m", "inputTokns": 5})
    [kept] = tmp_path.glob("spool/*/refused/*.json")
    assert json.loads(kept.read_text())["body"]["usage"]["inputTokns"] == 5
    assert "inputTokns" in caplog.text
    assert ledger.meter(user)[:2] == (0, 0)


def test_usage_outlives_a_store_that_fails(ledger, tap, user):
    class Full(MemoryStore):
        def put(self, name, data):
            raise OSError("No space left")

    with Runtab(tap.url, ADMIN_KEY, spool=Full()) as runtab, runtab.run(user) as run:
        tap.refusing = {"finish": 500}
        run.finish(usage(2))
        tap.refusing = {}
    assert ledger.meter(user)[0] == 2


def test_async_flush_syncs_the_disk_off_the_loop(ledger, tap, user):
    threads = []

    class Watched(MemoryStore):
        def harden(self, names):
            threads.append(threading.current_thread())

    async def main():
        async with AsyncRuntab(tap.url, ADMIN_KEY, spool=store, timeout=0.1) as runtab:
            await asyncio.to_thread(wait_for, lambda: threads)
            store.put("2", report)
            assert not await runtab.flush(0)

    store, tap.refusing = Watched(), {"usage": 503}
    store.put("1", report := b'{"path": "/v1/usage", "body": {}, "turn": 0}')
    asyncio.run(main())
    assert threading.current_thread() not in threads
