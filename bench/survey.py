"""Every route and command, on a small ledger and on one with a million runs and 100,000 users.

Left out are those that need Stripe or a worker, and the commands that read no ledger.
"""

import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager

from bench import survey_commands, survey_routes
from bench.business import fill
from bench.harness import report
from tests.support.client import Client
from tests.support.processes import RUNTAB, Server, environment

SIZES = (1000, 100), (1_000_000, 100_000)  # Runs and users.
ROUNDS = 3


class Stopwatch:
    def __init__(self, db, api):
        self.db, self.api = db, api
        self.seconds = defaultdict(list)

    @contextmanager
    def timing(self, name):
        start = time.perf_counter()
        yield
        self.seconds[name].append(time.perf_counter() - start)

    def ask(self, route, body=None, *, client=None, **values):
        """The route is as `GET /v1/runs/{id}`, with `values` for its braces."""
        method, url = route.format(**values).split()
        with self.timing(route):
            response = (client or self.api).request(method, url, json=body)
        assert response.is_success or "run" in response.json(), (route, response.text)
        return response

    def run(self, command, db=None, **values):
        words = [word.format(**values) for word in command.split()]
        settings = environment(RUNTAB_DB=db or self.db)
        with self.timing(f"runtab {command}"):
            done = subprocess.run([*RUNTAB, *words], capture_output=True, text=True, env=settings)
        assert done.returncode in (0, 1), (command, done.stderr)
        assert "Traceback" not in done.stderr, (command, done.stderr)
        return done.stdout


def time_everything(db, empty_db, folder):
    with Server(db) as server, Client(server.url) as api:
        watch = Stopwatch(db, api)
        for turn in range(ROUNDS):
            survey_routes.read(watch)
            survey_routes.write(watch, f"new-{turn}")
        survey_commands.everyday(watch, folder)
    with watch.timing("runtab serve"), Server(db) as server:
        server.kill()
    survey_commands.whole_ledger(watch, empty_db, folder)
    return {name: statistics.median(seconds) for name, seconds in watch.seconds.items()}


def _survey(new_database, folder):
    timings = []
    for size in SIZES:
        fill(db := new_database(), *size)
        timings.append(time_everything(db, new_database(), folder))
    small, large = timings
    for name in sorted(large, key=large.get, reverse=True):
        detail = f"{large[name] * 1000:,.0f} against {small[name] * 1000:,.0f} ms"
        report(name, large[name] / small[name], detail)


def survey(cluster, folder):
    paths = (str(folder / f"{number}.db") for number in range(2 * len(SIZES)))
    _survey(paths.__next__, folder)


def survey_postgres(cluster, folder):
    _survey(cluster.new_database, folder)


BENCHMARKS = [survey, survey_postgres]
