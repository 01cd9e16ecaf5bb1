from contextlib import ExitStack

from tests.support.client import Client, allowance
from tests.support.load import Load
from tests.support.processes import Server, runtab_json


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
