"""Stand-ins for Claude Code, Codex and Ollama, written from the formats that they document.

with StandIns(tmp_path) as tools:
    claude = tools.install("claude", turns=[["Hel", "lo"]])
    subprocess.run([...], env=tools.environment)
    assert claude.runs()[0]["stdin"] == "..."
"""

import json
import shlex
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.stand_ins.cli import DEFAULTS, EMAIL
from tests.support.stand_ins.model_server import ModelServer

__all__ = ["EMAIL", "Cli", "ModelServer", "StandIns", "is_alive"]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cli:
    """An installed executable. `cli.DEFAULTS` lists its settings."""

    def __init__(self, directory):
        self.directory = directory
        self._settings = {}

    def behave(self, **settings):
        """Replaces every setting but the sign-in, which stays unless it is given."""
        assert settings.keys() <= DEFAULTS.keys(), settings.keys() - DEFAULTS.keys()
        self._settings = {"sign_in": self._settings.get("sign_in", "subscription")} | settings
        draft = self.directory / "settings.new"
        draft.write_text(json.dumps(self._settings))
        draft.replace(self.directory / "settings.json")

    def runs(self):
        """Oldest first: argv, stdin, cwd, environment, pid, grandchild, started and stopped.

        `stopped` is None while it runs, and after a signal has killed it.
        """
        return self._records("run")

    def checks(self):
        """The same for the checks of its sign-in."""
        return self._records("check")

    def wait_for_run(self, count=1):
        """The `count`th run, once it has set up its signals and its grandchild."""
        deadline = time.monotonic() + 30
        while len(runs := self.runs()) < count:
            assert time.monotonic() < deadline, f"run {count} never started"
            time.sleep(0.01)
        return runs[count - 1]

    def release(self):
        """Lets the runs that hang go on."""
        (self.directory / "released").touch()

    def _records(self, kind):
        records = [json.loads(path.read_text()) for path in self.directory.glob(f"{kind}-*.json")]
        return sorted(records, key=lambda record: record["started"])


class StandIns:
    """A machine with no runtime on it, until `install` or `model_server` adds one."""

    def __init__(self, tmp_path):
        self.root = tmp_path / "stand-ins"
        self.home = self.root / "home"
        self.bin = self.root / "bin"
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        self._cleanup = ExitStack()
        # Bound and not listening: it refuses connections, and no other server can take it.
        closed = self._cleanup.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.environment = {
            "HOME": str(self.home),
            "PATH": str(self.bin),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(Path(__file__).parents[3]),
            "OLLAMA_HOST": f"127.0.0.1:{closed.getsockname()[1]}",
        }

    def install(self, name, **settings):
        """Puts `claude` or `codex` on the PATH."""
        cli = Cli(self.root / name)
        cli.directory.mkdir()
        cli.behave(**settings)
        # No shell stands between, as one would add variables of its own.
        source = Path(__file__).with_name("cli.py").read_text()
        (self.bin / name).write_text(f"#!{Path(sys.executable).resolve()} -SE\n{source}")
        (self.bin / name).chmod(0o755)
        self._cleanup.callback(_kill_leftovers, cli, self.bin / name)
        return cli

    def script(self, name, body):
        """Puts a shell script on the PATH, for output that `install` does not give."""
        path = self.bin / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def printing(self, name, *lines, status=0):
        """An executable that prints these lines, or objects as JSON, and reads nothing."""
        texts = [line if isinstance(line, str) else json.dumps(line) for line in lines]
        self.script(name, f"printf '%s\\n' {shlex.join(texts)}\nexit {status}")

    def model_server(self, **settings):
        """Starts one, and points OLLAMA_HOST at it."""
        server = self._cleanup.enter_context(ModelServer(**settings))
        self.environment["OLLAMA_HOST"] = server.url
        return server

    def close(self):
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _kill_leftovers(cli, executable):
    for record in cli.runs() + cli.checks():
        for pid in filter(None, (record["pid"], record["grandchild"])):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if str(executable) in process.cmdline():  # The id may have been reused.
                    process.kill()
