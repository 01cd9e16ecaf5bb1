"""The process that runs a server's background jobs, apart from its interpreter lock."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from api.logs import log_as_json, logger

_RESTART_SECONDS = 1


@contextmanager
def background_jobs() -> Iterator[None]:
    """Keeps the process alive. It reads the pipe from this one, and ends when that closes."""
    stopping = Event()

    def supervise() -> None:
        while not stopping.is_set():
            command = [sys.executable, "-P", "-m", __name__]
            with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
                while process.poll() is None and not stopping.wait(0.05):
                    pass
            if not stopping.wait(_RESTART_SECONDS):
                logger.warning("The background jobs ended, and are being started again")

    supervisor = Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to the whole group.
    if hasattr(os, "nice"):
        os.nice(10)  # Checks before runs come first. A report folds what is left by itself.
    log_as_json()
    from billing.jobs import ledger_jobs, running
    from billing.service import open_service, tune_interpreter

    tune_interpreter()
    with (
        open_service(os.environ["RUNTAB_DB"]) as service,
        running(ledger_jobs(service, os.environ)),
    ):
        sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
