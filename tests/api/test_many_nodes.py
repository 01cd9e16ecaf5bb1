import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support import pgbouncer
from tests.support.client import Client, allowance, record
from tests.support.load import Load
from tests.support.processes import Server, runtab_json


def assert_limits_hold(urls):
    Client(urls[0]).plan(allowance(100))
    users = [f"u{number}" for number in range(4)]

    def ask(number):
        with Client(urls[number % len(urls)]) as api:
            return [api.start(user, estimateMicros=10).json() for user in users * 2]

    with ThreadPoolExecutor(16) as pool:
        answers = [answer for some in pool.map(ask, range(16)) for answer in some]
    outcomes = Counter("run" if "run" in each else each["error"]["code"] for each in answers)
    assert outcomes == {"run": 40, "limit_reached": 88}
    for url in urls:
        assert [Client(url).meter(user) for user in users] == [(0, 100, 0)] * 4


def test_two_workers_never_overshoot(db):
    with Server(db, "--workers", 2) as server:
        assert_limits_hold([server.url])
    assert runtab_json("verify", "--db", db)["ok"]


def test_servers_started_together_on_an_empty_database_never_overshoot(cluster):
    db = cluster.new_database()
    with ExitStack() as stack:
        servers = [Server(db), Server(db, "--workers", 2)]
        for server in servers:
            stack.callback(server.kill)
        assert_limits_hold([stack.enter_context(server).url for server in servers])
        assert not any("Traceback" in server.output for server in servers)
    assert runtab_json("verify", "--db", db)["ok"]


def test_whole_job_through_pgbouncer(cluster, needs, tmp_path):
    needs(pgbouncer.PROGRAM, "PgBouncer")
    file = tmp_path / "usage.jsonl"
    records = [record(str(n), "2026-01-05T00:00:00Z", 2, user="imported") for n in range(300)]
    file.write_text("\n".join(map(json.dumps, records)))
    with pgbouncer.pooled_database(cluster) as db, Server(db, "--workers", 2) as server:
        api = Client(server.url)
        api.plan(allowance(10**15))
        with Load(server.url) as load:
            load.wait_for_more(150)
        assert not load.failures
        load.assert_all_kept_once(api)
        assert runtab_json("import", file, "--db", db) == {"recorded": 300, "duplicates": 0}
        before = api.costs("user")
        assert before["imported"] == (300, 600)
        assert runtab_json("rebuild", "--db", db)["events"] > 300
        assert api.costs("user") == before
        assert runtab_json("verify", "--db", db)["ok"]
