"""Both ends of a relayed run: a real `runtab worker`, and an app that reads the stream."""

import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.support.client import ok
from tests.support.processes import RUNTAB, wait_for


class WorkerProcess:
    """On the machine of these stand-ins. It pairs unless `user` is None."""

    def __init__(self, api, tools, *options, user="u"):
        if user:
            code = ok(api.post(f"/v1/users/{user}/pairing-codes"), 201)["code"]
            options += ("--server", str(api.base_url), "--code", code)
        self._log = tools.root / "worker.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*RUNTAB, "worker", *map(str, options)],
                env=tools.environment,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_until_connected(self, times=1):
        def is_connected():
            assert self.process.poll() is None, self.output
            return self.output.count("Connected to") >= times

        wait_for(is_connected)

    def __enter__(self):
        try:
            self.wait_until_connected()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.output, self.output


def connected(machine, api=None):
    """A bare connection with a machine's token, for a test that plays the machine itself."""
    url = str((api or machine).base_url).replace("http", "ws", 1)
    headers = {"Authorization": machine.headers["authorization"]}
    return connect(f"{url}/v1/machine/connect", additional_headers=headers, proxy=None)


def ask(api, prompt="Hi", key=None, **body):
    return api.send_once("/v1/relay", {"user": "u", "prompt": prompt, **body}, key)


def events_in(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


def relayed(api, prompt="Hi", **body):
    response = ask(api, prompt, **body)
    assert response.status_code == 200, response.text
    return list(events_in(response.text.splitlines()))


@contextmanager
def streaming(api, prompt="Hi", **body):
    with api.stream("POST", "/v1/relay", json={"user": "u", "prompt": prompt, **body}) as response:
        assert response.status_code == 200, response.read()
        yield events_in(response.iter_lines())
