"""How much of a meter was used in a window. A tally knows no plan: it is a sum over the log."""

from typing import Literal, get_args

from msgspec import Struct

from ledger.events.base import Event
from ledger.events.runs import Hold, Run, RunAdmitted, UsageAmended, UsageRecorded, UsageReported
from ledger.instants import Instant
from ledger.usage import Usage
from router.classes import CostClass
from router.money import Micros

Meter = Literal["runs", "costMicros", "tokens", "webSearches"]
METERS: tuple[Meter, ...] = get_args(Meter)
RUNS, COST, TOKENS, SEARCHES = range(len(METERS))

Amounts = tuple[int, int, int, int]  # In the order of METERS.


class Entry(Struct, frozen=True, gc=False):
    """One change to what an account has used."""

    run: Run
    reported_at: Instant
    cost_class: CostClass
    amounts: Amounts
    pinned_micros: Micros = 0


def entries_of(event: Event) -> list[Entry]:
    if isinstance(event, RunAdmitted):
        return [Entry(event.run, event.at, event.run.tier, (1, 0, 0, 0))]
    if isinstance(event, UsageReported) and event.usage:
        runs = int(isinstance(event, UsageRecorded))
        return usage_entries(event.run, event.reported_at, event.usage, runs, event.pinned_micros)
    if isinstance(event, UsageAmended):
        run, at = event.run, event.reported_at
        return [
            *usage_entries(run, at, event.before, 0, -event.released_micros, sign=-1),
            *usage_entries(run, at, event.after),
        ]
    return []


def usage_entries(
    run: Run, at: Instant, usage: Usage, runs: int = 0, pinned_micros: Micros = 0, sign: int = 1
) -> list[Entry]:
    cost = sign * (usage.cost_micros or 0)
    amounts = (runs, cost, sign * usage.tokens, sign * usage.web_searches)
    entries = [Entry(run, at, usage.cost_class, amounts, pinned_micros)]
    for advisor in usage.advisors:
        entries += usage_entries(run, at, advisor, sign=sign)
    return entries


class Gauge(Struct, frozen=True, gc=False):
    """Which usage a tally counts."""

    meter: int
    classes: tuple[CostClass, ...]


class Tally(Struct, gc=False):
    gauge: Gauge
    start: Instant
    end: Instant
    wanted_at: Instant = 0
    used: int = 0
    held: int = 0

    def count(self, entry: Entry) -> None:
        gauge = self.gauge
        if entry.cost_class in gauge.classes and self.start <= entry.run.started_at < self.end:
            self.used += entry.amounts[gauge.meter]
            if entry.pinned_micros and gauge.meter == COST:
                self.held += entry.pinned_micros

    def share(self, run: Run, hold: Hold) -> int:
        """How much of a run's hold is held here."""
        gauge = self.gauge
        if run.tier in gauge.classes and self.start <= run.started_at < self.end:
            return (0, hold.micros, hold.tokens, 0)[gauge.meter]
        return 0
