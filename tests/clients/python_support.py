"""Fixtures for the Python client: a real server, the providers' stand-in, and a wire tap."""

from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from runtab_client import Runtab
from tests.support.client import DOLLAR, Client, allowance
from tests.support.fake_providers import FakeProviders
from tests.support.processes import ADMIN_KEY, Server
from tests.support.stand_ins.loopback import Handler, Loopback

ROOT = Path(__file__).parents[2]


@dataclass
class Tap(Loopback):
    """Passes POSTs on to runtab, and keeps them."""

    target: str = ""
    seen: list = field(default_factory=list)
    refusing: dict = field(default_factory=dict)  # The end of a path, and the status that it gets.
    replies_to_lose: int = 0

    def handler(self):
        return _Passing


class _Passing(Handler):
    def do_POST(self):
        tap, body = self.server.stand_in, self.read_json()
        tap.seen.append((self.path, dict(self.headers), body))
        if status := tap.refusing.get(self.path.rpartition("/")[2]):
            return self.answer(status, {})
        headers = {name: self.headers[name] for name in ("Authorization", "Idempotency-Key")}
        reply = httpx.post(tap.target + self.path, json=body, headers=headers, verify=False)
        if tap.replies_to_lose:
            tap.replies_to_lose -= 1
            return self.answer(502, {})
        return self.answer(reply.status_code, reply.json())


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("ledger") / "runtab.db") as server,
        Client(server.url) as api,
    ):
        api.url = server.url
        api.plan(allowance(100 * DOLLAR))
        api.plan(allowance(1, "runs", "day"), name="one")
        yield api


@pytest.fixture
def user():
    return uuid4().hex


@pytest.fixture
def tap(ledger):
    with Tap(target=ledger.url) as started:
        yield started


@pytest.fixture
def runtab(ledger, tmp_path):
    with Runtab(ledger.url, ADMIN_KEY, spool=tmp_path / "spool") as client:
        yield client


@pytest.fixture
def providers(monkeypatch):
    with FakeProviders() as started:
        for name, value in started.environment.items():
            monkeypatch.setenv(name, value)
        yield started


def only_run(ledger, user):
    [run] = ledger.runs(user=user)
    return ledger.look_up(run)
