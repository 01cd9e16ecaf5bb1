"""Checks that the log is as it was written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

from ledger.chain import Row, follows, hash_of
from ledger.log import Log
from ledger.storage.base import DIRECTORY, SNAPSHOTS, Session

MAX_PROBLEMS = 100


@dataclass(frozen=True)
class Problem:
    message: str
    stream: str | None = None
    version: int | None = None


@dataclass
class Audit:
    """Reads events in the order of their commits. Its memory grows with streams, not events."""

    events: int = 0
    problems: list[Problem] = field(default_factory=list)
    heads: dict[str, tuple[int, bytes]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._digest = sha256()

    @property
    def digest(self) -> str:
        return f"{self.events}:{self._digest.hexdigest()}"

    def read(self, row: Row) -> None:
        version, previous = self.heads.get(row.stream, (0, b""))
        if row.version != version + 1:
            self.missing(row.stream, version + 1)
        elif not follows(previous, row):
            message = f"event {row.version} of stream {row.stream} ({row.topic}) was altered"
            self.report(Problem(message, row.stream, row.version))
        self.heads[row.stream] = (row.version, hash_of(row.state))
        self._digest.update(hash_of(row.state))
        self.events += 1

    def missing(self, stream: str, version: int) -> None:
        self.report(Problem(f"event {version} of stream {stream} was removed", stream, version))

    def report(self, problem: Problem) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)


def verify(session: Session, on_progress: Callable[[int, int], None]) -> Audit:
    log, audit = Log(session), Audit()
    # Read before the events, so that a write made meanwhile cannot look like a loss.
    witnessed = dict.fromkeys((row[0] for row in session.query(_ACCOUNTS)), 1)
    witnessed.update(session.query(_SNAPSHOTS))
    head, last = log.head(), 0
    while last < head and (page := log.page(last)):
        for position, row in page:
            if position != last + 1:
                audit.report(Problem(f"the event at position {last + 1} of the log was removed"))
            audit.read(row._replace(state=_as_bytes(row.state)))
            last = position
        on_progress(last, max(head, last))
    for stream, version in witnessed.items():
        if (reached := audit.heads.get(stream, (0, b""))[0]) < version:
            audit.missing(stream, reached + 1)
    return audit


_ACCOUNTS = f"SELECT account FROM {DIRECTORY}"
_SNAPSHOTS = f"SELECT originator_id, originator_version FROM {SNAPSHOTS}"


def _as_bytes(state: object) -> bytes:
    """SQLite keeps whatever type an edit by hand left behind."""
    return state if isinstance(state, bytes) else str(state).encode()
