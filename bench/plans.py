"""What richer plans and longer histories cost a check."""

from functools import partial

from bench.harness import NO_LIMIT, load, report_rates, runtab_server, side_by_side
from bench.history import write_records
from tests.support.client import allowance
from tests.support.processes import runtab


def rich_plan(cluster, folder):
    with (
        runtab_server(cluster.new_database()) as plain,
        runtab_server(cluster.new_database()) as rich,
    ):
        rich.api.plan(
            allowance(1000),  # Spent at once, so every run holds and draws credit.
            allowance(NO_LIMIT, per="PT5H"),
            allowance(NO_LIMIT, "runs", "day"),
            allowance(NO_LIMIT, "tokens", "week"),
            allowance(NO_LIMIT, "webSearches", "month"),
        )
        rich.api.team()
        rich.api.grant(NO_LIMIT, "t", "teams")
        for number in range(1000):
            rich.api.user(f"user-{number + 1}", team="t")
        results = side_by_side(partial(load, rich), partial(load, plain))
    report_rates("five allowances, credit and a team, against one limit", *results, at_least=0.7)


def long_history(cluster, folder):
    old_db = cluster.new_database()
    with runtab_server(old_db) as old, runtab_server(cluster.new_database()) as new:
        runtab("import", write_records(folder / "past", 1_000_000, users=1), "--db", old_db)
        cluster.execute("CHECKPOINT")
        results = side_by_side(partial(load, old, users=1), partial(load, new, users=1))
    report_rates("an account with a million runs, against a new one", *results, at_least=0.9)


BENCHMARKS = [rich_plan, long_history]
