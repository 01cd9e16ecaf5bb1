"""An account's usage: running tallies, and the means to start a new one without the whole log."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from ledger.events.base import Event
from ledger.events.runs import Hold, Run
from ledger.instants import DAY, HOUR, Instant
from projections.tallies import Entry, Gauge, Tally, entries_of
from projections.windows import Window

History = Callable[[int, int], Iterable[Event]]  # After one version, through another.

_MAX_MARKS = 32
_IDLE_TALLY_LIFE = 35 * DAY


class Book(Struct):
    tallies: list[Tally] = []
    recent: list[Entry] = []  # Everything after the last mark.
    marks: list[tuple[int, Instant]] = []  # No usage up to this version is later than this time.

    def count(self, entry: Entry) -> None:
        self.recent.append(entry)
        for tally in self.tallies:
            tally.count(entry)

    def hold(self, run: Run, hold: Hold, sign: int) -> None:
        for tally in self.tallies:
            tally.held += sign * tally.share(run, hold)

    def find(self, gauge: Gauge, window: Window) -> Tally | None:
        for tally in self.tallies:
            if (tally.start, tally.end) == window and tally.gauge == gauge:
                return tally
        return None

    def recount(self, tally: Tally, history: History) -> None:
        """Reads the log only if usage that is no longer at hand may fall in the window."""
        if self.marks and self.marks[-1][1] >= tally.start:
            after = max((version for version, at in self.marks if at < tally.start), default=0)
            for event in history(after, self.marks[-1][0]):
                for entry in entries_of(event):
                    tally.count(entry)
        for entry in self.recent:
            tally.count(entry)

    def shed(self, version: int) -> None:
        if not self.recent:
            return
        latest = max(entry.reported_at for entry in self.recent)
        self.marks.append((version, max(latest, self.marks[-1][1] if self.marks else 0)))
        self.recent = []
        if len(self.marks) > _MAX_MARKS:
            # Losing the mark that is closest to its neighbours in time lengthens recounts least.
            marks = self.marks
            del marks[min(range(1, _MAX_MARKS), key=lambda i: marks[i + 1][1] - marks[i - 1][1])]

    def prune(self, now: Instant) -> None:
        self.tallies = [
            tally
            for tally in self.tallies
            if tally.wanted_at + (_IDLE_TALLY_LIFE if tally.end + HOUR > now else HOUR) > now
        ]
