"""Starting and finishing runs, against the SQL baseline."""

from functools import partial

from bench.harness import baseline, load, report, report_rates, runtab_server, side_by_side


def against_baseline(cluster, db=None, **options):
    with (
        baseline(cluster.new_database()) as theirs,
        runtab_server(db or cluster.new_database()) as ours,
    ):
        return side_by_side(partial(load, ours, **options), partial(load, theirs, **options))


def runs(cluster, folder):
    ours, theirs = against_baseline(cluster)
    report_rates("start and finish, PostgreSQL, 1,000 users", ours, theirs, at_least=3)
    detail = f"{ours['p99Ms']} against {theirs['p99Ms']} ms"
    report("p99 at 64 connections", ours["p99Ms"] / theirs["p99Ms"], detail, at_most=1)


BENCHMARKS = [runs]
