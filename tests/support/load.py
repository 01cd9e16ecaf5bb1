"""Clients that start and finish runs while something goes wrong, retrying as an app would."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.client import Client, usage
from tests.support.processes import wait_for

MAX_RUNS_PER_CLIENT = 5000


class Load:
    def __init__(self, url, clients=8):
        self.url = url  # Set it again when the server has moved.
        self.finished = {}  # Cost by run id.
        self.failures = Counter()
        self._stopping = False
        self._pool = ThreadPoolExecutor(clients)
        self._clients = [self._pool.submit(self._drive, number) for number in range(clients)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def wait_for_more(self, runs=40):
        target = len(self.finished) + runs
        wait_for(lambda: len(self.finished) >= target, seconds=60)

    def wait_for_refusal(self):
        before = self.failures[503]
        wait_for(lambda: self.failures[503] > before)

    def assert_all_kept_once(self, api):
        assert api.costs() == {"app": (len(self.finished), sum(self.finished.values()))}
        assert api.runs(status="open") == []
        meters = [api.meter(f"u{number}") for number in range(3)]
        assert sum(used for used, _, _ in meters) == sum(self.finished.values())
        assert [held for _, held, _ in meters] == [0, 0, 0]

    def _drive(self, number):
        with Client(self.url) as client:
            for step in range(MAX_RUNS_PER_CLIENT):
                if self._stopping:
                    return
                start = {"user": f"u{step % 3}", "estimateMicros": 10}
                run = self._send(client, "/v1/runs", start, f"{number}-{step}")["run"]
                self._send(client, f"/v1/runs/{run['id']}/finish", {"usage": usage(step + 1)})
                self.finished[run["id"]] = step + 1

    def _send(self, client, path, body, key=None):
        for _ in range(600):
            try:
                response = client.send_once(self.url + path, body, key)
                if response.status_code != 503:
                    assert "run" in response.json(), response.text
                    return response.json()
                self.failures[response.headers["retry-after"] and 503] += 1
            except httpx.TransportError:
                self.failures["connection"] += 1
            time.sleep(0.05)
        raise AssertionError("the server did not come back")
