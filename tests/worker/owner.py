"""The owner of a machine whose runtimes are stand-ins, at their terminal."""

import json
import subprocess

from tests.support.processes import RUNTAB


class Owner:
    def __init__(self, tools, workspace):
        self.tools, self.workspace = tools, workspace
        self.home = tools.home / ".runtab"
        self.started = []

    def request(self, **fields):
        return {"version": 1, "workspace": str(self.workspace), "task": "Say hello", **fields}

    def start(self, body=None, **fields):
        source = self.tools.root / f"request-{len(self.started)}"
        source.write_bytes(json.dumps(self.request(**fields)).encode() if body is None else body)
        with source.open() as stdin:
            return self.popen("--json", "route", stdin=stdin)

    def popen(self, *arguments, stdin=subprocess.DEVNULL):
        process = subprocess.Popen(
            [*RUNTAB, *map(str, arguments)],
            env=self.tools.environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.started.append(process)
        return process

    def result(self, process):
        output, errors = process.communicate(timeout=60)
        assert not errors, errors.decode()
        result = json.loads(output)
        assert process.returncode == (result["status"] == "failed")
        return result

    def route(self, body=None, **fields):
        return self.result(self.start(body, **fields))

    def runtab(self, *arguments, status=0):
        process = self.popen(*arguments)
        output, errors = process.communicate(timeout=60)
        assert process.returncode == status, errors.decode()
        assert b"Traceback" not in errors
        return json.loads(output) if "--json" in arguments else (output + errors).decode()

    def ledger(self, *arguments):
        return self.runtab("--json", *arguments, "--db", self.home / "ledger.db")

    def add_login(self, name):
        directory = self.tools.root / f"login-{name}"
        directory.mkdir()
        self.runtab("accounts", "add", name, "--runtime", "claude", "--config-dir", directory)
        return directory


def failed_unstarted(result, code):
    return (result["code"], result["joined"], result["effects"]) == (code, True, "none")
