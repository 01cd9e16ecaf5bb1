"""Decides a group of commands in memory and commits what they wrote together."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

from ledger import instants
from ledger.errors import LedgerUnavailable, UnusableLedger
from ledger.instants import Instant
from ledger.log import Log
from ledger.state import Cache, StateTypes
from ledger.storage.base import ConnectionLost, Database, Session
from ledger.transaction import Command, Transaction

Answer = TypeVar("Answer")

CACHED_ACCOUNTS = 10_000

# A wrong guess costs a reload of every account in the group, so after one the writer takes the
# lock and looks first, until this many groups in a row would have guessed right.
_CAUTIOUS_GROUPS = 20


def random_id() -> str:
    return secrets.token_hex(8)


class Writer:
    """Used by one thread at a time. Any number of writers may share a database."""

    def __init__(
        self,
        database: Database,
        state_type: StateTypes,
        *,
        clock: Callable[[], Instant] = instants.now,
        new_id: Callable[[], str] = random_id,
        cached_accounts: int = CACHED_ACCOUNTS,
    ) -> None:
        self.database = database
        self.clock = clock
        self.cache = Cache(state_type, cached_accounts)
        self._new_id = new_id
        self._caution = 0

    def run(self, command: Command[Answer]) -> Answer:
        [outcome] = self.commit([command])
        if isinstance(outcome, Exception):
            raise outcome
        return cast(Answer, outcome)

    def read(self, decide: Callable[[Transaction], Answer]) -> Answer:
        """For any thread: a long read from states of its own, which holds up no group."""
        with self.database.session() as session:
            cache = Cache(self.cache.state_type, 0)
            return decide(
                Transaction(Log(session), cache, self.clock(), self._new_id, trusting=True)
            )

    def commit(self, commands: Sequence[Command[object]]) -> list[object]:
        """Returns each command's answer or exception, once all that they wrote is durable."""
        group = _Group(commands)
        try:
            try:
                if self._caution or not self._attempt(group, trusting=True):
                    self._attempt(group, trusting=False)
            except ConnectionLost:
                self._attempt(group, trusting=False)
        except Exception as error:
            return [error] * len(commands)
        finally:
            self.cache.trim()
        return group.outcomes

    def _attempt(self, group: "_Group", *, trusting: bool) -> bool:
        committed = None
        try:
            with self.database.session() if trusting else self.database.locked() as session:
                if (position := group.read_back(Log(session))) is None:
                    tx = self._decide(group, session, trusting=trusting)
                    batch = tx.finish()
                    group.in_doubt = True
                    position = session.append(batch)
                    group.in_doubt = position is not None
                    guessed_wrong = tx.surprised or position is None
                    self._caution = _CAUTIOUS_GROUPS if guessed_wrong else max(self._caution - 1, 0)
                if position is None and not trusting:
                    raise LedgerUnavailable("the log changed while it was locked; try again")
            committed = position
        finally:
            if group.tx and committed is not None:
                group.tx.keep(committed)
            elif group.tx:
                group.tx.discard()
        return committed is not None

    def _decide(self, group: "_Group", session: Session, *, trusting: bool) -> Transaction:
        log, now = Log(session), self.clock()
        spoiled: dict[int, Exception] = {}
        while True:
            tx = group.tx = Transaction(log, self.cache, now, self._new_id, trusting=trusting)
            if group.decide(tx, spoiled, session.failure):
                return tx
            tx.discard()


class _Group:
    def __init__(self, commands: Sequence[Command[object]]) -> None:
        self.commands = commands
        self.outcomes: list[object] = []
        self.tx: Transaction | None = None
        self.in_doubt = False

    def decide(
        self, tx: Transaction, spoiled: dict[int, Exception], failures: type[Exception]
    ) -> bool:
        """False when a command failed after writing: the others must be decided without it."""
        outcomes: list[object] = []
        self.outcomes = outcomes
        rows = tx.batch.rows
        with suppress(UnusableLedger):  # A damaged stream fails only the commands that read it.
            tx.read_ahead(self.commands)
        for place, command in enumerate(self.commands):
            if place in spoiled:
                outcomes.append(spoiled[place])
                continue
            written = len(rows)
            try:
                outcomes.append(command.decide(tx))
            except failures:
                raise
            except Exception as error:
                if len(rows) > written:
                    spoiled[place] = error
                    return False
                outcomes.append(error)
        return True

    def read_back(self, log: Log) -> int | None:
        """Finds a commit whose reply was lost, so that it is not decided a second time."""
        if not (self.in_doubt and self.tx and (rows := self.tx.batch.rows)):
            return None
        return log.head() if sorted(log.at(row[:2] for row in rows)) == sorted(rows) else None
