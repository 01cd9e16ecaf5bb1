"""Delivers reports: at once if it can, and otherwise from a thread."""

import math
import os
import random
import time
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from runtab_client._drivers import Steps, SyncDriver
from runtab_client._errors import RuntabError
from runtab_client._spool.outbox import Outbox, Report, logger

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5  # Also how often it looks for what a dead process has left.

_senders: weakref.WeakSet["Sender"] = weakref.WeakSet()


class Sender:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox, self.driver = outbox, SyncDriver()
        # By process, as a thread does not survive a fork. This queue is safe in a finalizer.
        self._signals: dict[int, SimpleQueue[bool]] = {}
        self._is_retired = False
        _senders.add(self)

    def start(self) -> None:
        if (pid := os.getpid()) not in self._signals:
            signals = SimpleQueue[bool]()
            if self._signals.setdefault(pid, signals) is signals:
                Thread(target=self._work, args=[signals], name="runtab", daemon=True).start()

    def stop(self) -> None:
        if signals := self._signals.pop(os.getpid(), None):
            signals.put(False)

    def retire(self) -> None:
        """The thread ends once nothing waits."""
        self._is_retired = True

    def later(self) -> None:
        """Leaves a report that was just kept to the thread. It does no I/O."""
        self.outbox.backlog += 1
        if signals := self._signals.get(os.getpid()):
            signals.put(True)

    def now(self, report: Report) -> Steps[Any]:
        """Gives runtab's answer, or None if the report has to wait. It raises no error."""
        answer = None
        try:
            if not self.outbox.is_down:
                answer = yield from self.outbox.send(report, retry=True)
        except Exception as error:
            logger.warning(
                "A report waits in the spool: %s",
                error,
                exc_info=not isinstance(error, RuntabError),
            )
        finally:
            if answer is None:
                self.later()
        return answer

    def flush(self, timeout: float | None) -> Steps[bool]:
        deadline = time.monotonic() + (self.outbox.server.timeout if timeout is None else timeout)
        pause = _FIRST_PAUSE_SECONDS
        while not (yield from self.outbox.drain(deadline)):
            if time.monotonic() + pause > deadline:
                return False
            yield lambda io, pause=pause: io.sleep(pause)  # type: ignore[misc]
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        return True

    def drain(self, deadline: float) -> bool:
        try:
            return self.driver.run(self.outbox.drain(deadline))
        except Exception:
            logger.exception("The spool could not be read")
            return False

    def _work(self, signals: SimpleQueue[bool]) -> None:
        pause, goes_on = _FIRST_PAUSE_SECONDS, True
        while goes_on:
            if self.drain(math.inf):
                if self._is_retired and signals.empty():
                    self.driver.close()
                    return
                pause = _FIRST_PAUSE_SECONDS
                with suppress(Empty):
                    goes_on = signals.get(timeout=_LONGEST_PAUSE_SECONDS)
            else:
                time.sleep(random.uniform(pause / 2, pause))
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            while goes_on and not signals.empty():
                goes_on = signals.get()


def _at_exit() -> None:
    for sender in list(_senders):
        if sender.outbox.backlog > 0:
            sender.drain(time.monotonic() + sender.outbox.server.timeout)


# At exit finalizers run newest first, so this follows those of streams that were left open.
weakref.finalize(Sender, _at_exit)
