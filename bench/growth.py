"""What ten times the history costs, and how soon the command starts."""

import statistics
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from bench.harness import report, runtab_server, timed
from bench.history import write_records
from tests.support.processes import RUNTAB, Server, runtab

RECORDS_A_MONTH = 50_000


def medians(works, times):
    """They take turns, so that noise falls on all alike."""
    rounds = [[timed(work) for work in works] for _ in range(times)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def history(cluster, folder):
    dbs = cluster.new_database(), cluster.new_database()
    month = {"from": (datetime.now(UTC) - timedelta(30)).isoformat()}

    def compare(name, works, times):
        long, short = medians(works, times)
        detail = f"{long * 1000:.1f} against {short * 1000:.1f} ms"
        report(f"{name} at ten times the history", long / short, detail, at_most=1.5)

    with runtab_server(dbs[0]) as long, runtab_server(dbs[1]) as short:
        for db, months in zip(dbs, (10, 1), strict=True):
            file = write_records(
                folder / "past", months * RECORDS_A_MONTH, days=30 * months, users=100
            )
            runtab("import", file, "--db", db)
        for name, ask in (
            ("a check", lambda api: api.admit("user-7")),
            ("a balance", lambda api: api.balance("user-7")),
            ("a month's spend by class", lambda api: api.spend(**month)),
        ):
            compare(name, [lambda s=server, ask=ask: ask(s.api) for server in (long, short)], 101)

    def start(db):
        with Server(db) as server:
            server.kill()

    compare("start-up", [lambda db=db: start(db) for db in dbs], 3)


def help_text(cluster, folder):
    commands = [*RUNTAB, "--help"], [sys.executable, "-c", "pass"]
    ours, bare = medians([lambda c=command: subprocess.check_output(c) for command in commands], 9)
    report("runtab --help, beyond a bare Python start", ours - bare, "", at_most=0.3, unit=" s")


BENCHMARKS = [history, help_text]
