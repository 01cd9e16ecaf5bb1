from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.client import Client, allowance
from tests.support.load import Load
from tests.support.postgres import Cluster
from tests.support.processes import Server, runtab_json, wait_for


def test_kill_under_load_loses_nothing_and_doubles_nothing(db):
    with ExitStack() as servers:
        server = servers.enter_context(Server(db))
        Client(server.url).plan(allowance(10**15))
        with Load(server.url) as load:
            for _ in range(3):
                load.wait_for_more()
                server.kill()
                server = servers.enter_context(Server(db))
                load.url = server.url
        assert load.failures["connection"]
        load.assert_all_kept_once(Client(server.url))
    assert runtab_json("verify", "--db", db)["ok"]


def children(server, named):
    found = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if named in " ".join(child.cmdline()):
                found.append(child)
    return found


def serving_workers(server):
    """Those that hold a client's connection."""
    port = int(server.url.rpartition(":")[2])
    return [
        worker
        for worker in children(server, "spawn_main")
        if any(each.raddr and each.laddr.port == port for each in worker.net_connections())
    ]


def both_workers(server):
    """Waits until each has taken a connection. The kernel picks, so it is offered many."""
    seen = set()

    def both_have_served():
        with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
            probes = [stack.enter_context(Client(server.url)) for _ in range(8)]
            assert all(pool.map(lambda probe: probe.get("/healthz").is_success, probes))
            seen.update(serving_workers(server))
        return len(seen) == 2

    wait_for(both_have_served, seconds=60)
    return seen


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_killed_worker_is_replaced(db):
    with Server(db, "--workers", 2) as server:
        with Client(server.url) as api:
            api.plan(allowance(10**15))
        with Load(server.url) as load:
            load.wait_for_more()
            workers = children(server, "spawn_main")
            serving_workers(server)[0].kill()
            [new] = wait_for(lambda: set(children(server, "spawn_main")) - set(workers))
            load.wait_for_more()
            assert new in both_workers(server)
        assert load.failures["connection"]
        load.assert_all_kept_once(Client(server.url))
    assert server.process.returncode == 0
    assert runtab_json("verify", "--db", db)["ok"]


@pytest.mark.usefixtures("cluster")  # For its check that PostgreSQL is installed.
def test_worker_killed_while_the_database_is_away_does_not_stop_the_server():
    with Cluster() as own, Server(own.new_database(), "--workers", 2) as server:
        killed, survivor = both_workers(server)
        own.stop()
        killed.kill()
        wait_for(lambda: "A worker cannot start yet" in server.output)
        assert Client(server.url).get("/readyz").status_code == 503
        own.start()
        survivor.kill()  # Only a new worker can answer now.
        wait_for(lambda: has_ended(survivor))
        wait_for(lambda: Client(server.url).get("/readyz").is_success)
        assert server.process.poll() is None


def test_workers_die_with_the_server(sqlite_path, tmp_path):
    with Server(sqlite_path, "--workers", 2, TMPDIR=str(tmp_path)) as server:
        workers = both_workers(server)
        server.process.kill()
        assert wait_for(lambda: all(map(has_ended, workers)))


def test_killed_background_process_is_replaced_and_dies_with_the_server(db):
    with Server(db) as server, Client(server.url) as api:
        api.plan(allowance(10**15))
        with Load(server.url, clients=2) as load:
            load.wait_for_more()
            [first] = children(server, "api.background")
            first.kill()
            [second] = wait_for(lambda: set(children(server, "api.background")) - {first})
            load.wait_for_more()
        assert not load.failures
        wait_for(lambda: "runtab_report_lag_events 0.0" in api.get("/metrics").text, seconds=60)
        load.assert_all_kept_once(api)
        server.process.kill()
        wait_for(lambda: has_ended(second))
