"""An account, folded from its stream: all that a check before a run needs to know."""

from collections.abc import Iterator
from functools import partial
from heapq import heappop, heappush
from typing import Any, ClassVar, NamedTuple, cast

from msgspec import field
from msgspec.structs import replace

from ledger.events.accounts import AccountOpened, DetailsSet, Subscribed, Term, UserForgotten
from ledger.events.base import Event
from ledger.events.runs import (
    RunAdmitted,
    RunFinished,
    TurnRecorded,
    UsageAmended,
)
from ledger.instants import NEVER, Instant
from ledger.state import EVENTS_PER_SNAPSHOT, State
from ledger.transaction import Transaction
from projections.book import Book
from projections.config import PlanVersion, config_of
from projections.plans import Allowance
from projections.runs import RunState
from projections.tallies import Gauge, Tally, entries_of
from projections.windows import LIFETIME, Window, calendar_window, cycle_window

_MAX_RECENT = 50_000  # Bounds memory while a long stream is folded with no snapshot.


class Standing(NamedTuple):
    """A plan's allowances, each with its tally, for as long as none of their windows ends."""

    plan: PlanVersion | None
    allowances: list[tuple[Allowance, Tally]]
    window: Window
    config_head: str


class Account(State):
    snapshot_topic: ClassVar[str] = "account.1"

    opened_at: Instant = 0
    time_zone: str = "UTC"
    stripe_customer: str | None = None
    forgotten: bool = False
    terms: list[Term] = []
    book: Book = field(default_factory=Book)
    runs: dict[int, RunState] = {}  # The open ones, by number.
    expiries: list[tuple[Instant, int]] = []  # A heap. Renewed and finished runs leave stale items.
    last_standing: Any = None  # Never in a snapshot.

    def apply(self, event: Event) -> None:
        if self.expiries and self.expiries[0][0] <= event.at:
            self._expire(event.at)
        for entry in entries_of(event):
            self.book.count(entry)
        if isinstance(event, RunAdmitted):
            self._hold(cast(RunState, RunState.begin(event)))
        elif isinstance(event, (RunFinished, TurnRecorded, UsageAmended)):
            if state := self._release(event.run.number):
                state.apply(self.version, event)
                if state.status == "open":
                    self._hold(state)
        else:
            self._apply_change(event)
        if len(self.book.recent) > _MAX_RECENT:
            self.book.shed(self.version)

    def _apply_change(self, event: Event) -> None:
        match event:
            case AccountOpened():
                self.opened_at = event.at
            case Subscribed(term=term):
                self.terms = [*(each for each in self.terms if each.since < term.since), term]
            case DetailsSet():
                self.time_zone, self.stripe_customer = event.time_zone, event.stripe_customer
            case UserForgotten():
                self.forgotten = True
            case _:
                return
        self.last_standing = None

    # Open runs

    def _hold(self, state: RunState) -> None:
        self.runs[state.run.number] = state
        heappush(self.expiries, (state.expires_at, state.run.number))
        self.book.hold(state.run, state.hold, 1)

    def _release(self, number: int) -> RunState | None:
        if state := self.runs.pop(number, None):
            self.book.hold(state.run, state.hold, -1)
        return state

    def _expire(self, now: Instant) -> None:
        while self.expiries and self.expiries[0][0] <= now:
            _, number = heappop(self.expiries)
            if number in self.runs and self.runs[number].expires_at <= now:
                self._release(number)

    def lapsed(self, now: Instant) -> list[RunState]:
        """Runs that have expired since the last event. Only an event changes the state."""
        if not self.expiries or self.expiries[0][0] > now:
            return []
        due = (self.runs.get(number) for number in set(self._due(0, now)))
        return [state for state in due if state and state.expires_at <= now]

    def _due(self, place: int, now: Instant) -> Iterator[int]:
        if place < len(self.expiries) and self.expiries[place][0] <= now:
            yield self.expiries[place][1]
            yield from self._due(2 * place + 1, now)
            yield from self._due(2 * place + 2, now)

    # Plans and their windows

    def term_at(self, at: Instant) -> Term | None:
        """The first term also answers for the time before it."""
        for term in reversed(self.terms):
            if term.since <= at:
                return term
        return self.terms[0] if self.terms else None

    def period_at(self, at: Instant) -> Window:
        """A change of cycle cuts the period before it short."""
        term = self.term_at(at) or Term(0, None, self.opened_at, self.time_zone)
        start, end = cycle_window(term.anchor, term.zone, at)
        for before, after in zip(self.terms, self.terms[1:], strict=False):
            if (before.anchor, before.zone) != (after.anchor, after.zone):
                if after.since <= at:
                    start = max(start, after.since)
                else:
                    end = min(end, after.since)
        return Window(start, end)

    def window_of(self, allowance: Allowance, at: Instant) -> Window:
        if allowance.per == "period":
            return self.period_at(at)
        if allowance.per == "lifetime":
            return LIFETIME
        return calendar_window(allowance.per, self.time_zone, at)

    def plan_at(self, tx: Transaction, at: Instant) -> PlanVersion | None:
        term = self.term_at(at)
        return config_of(tx).latest(term.plan if term else None)

    def standing(self, tx: Transaction, at: Instant) -> Standing:
        """The allowances that bind a run started at `at`."""
        config_head = config_of(tx).head  # A version could be that of a commit that failed.
        last: Standing | None = self.last_standing
        if last and last.config_head == config_head and last.window[0] <= at < last.window[1]:
            return last
        plan = self.plan_at(tx, at)
        allowances = [
            (allowance, self._kept_tally(tx, allowance.gauge, self.window_of(allowance, at)))
            for allowance in (plan.plan.allowances if plan else ())
        ]
        edges = [term.since for term in self.terms]
        edges += [edge for _, tally in allowances for edge in (tally.start, tally.end)]
        window = Window(
            max((edge for edge in edges if edge <= at), default=0),
            min((edge for edge in edges if edge > at), default=NEVER),
        )
        self.last_standing = standing = Standing(plan, allowances, window, config_head)
        return standing

    def _kept_tally(self, tx: Transaction, gauge: Gauge, window: Window) -> Tally:
        tally = self.book.find(gauge, window)
        if tally is None:
            tally = self.count(tx, Tally(gauge, *window))
            self.book.tallies.append(tally)
            if self.book.marks and self.book.marks[-1][1] >= window.start:
                tx.snapshot(self)  # It took a read of the log, which no process should repeat.
        tally.wanted_at = tx.now
        return tally

    def count(self, tx: Transaction, tally: Tally) -> Tally:
        self.book.recount(tally, partial(tx.events, self.stream))
        tally.held += sum(tally.share(state.run, state.hold) for state in self.runs.values())
        return tally

    def detached(self) -> "Account":
        """A copy that can be changed without an event."""
        return Account.from_snapshot(replace(self, last_standing=None).to_snapshot())

    def compact(self, tx: Transaction) -> None:
        # Start the present tallies while the entries that they need are still at hand.
        self.last_standing = None
        self.standing(tx, tx.now)
        self.last_standing = None
        self.book.prune(tx.now)
        self.book.shed(self.version)
        self.expiries = sorted((state.expires_at, number) for number, state in self.runs.items())
        # A larger state is stored less often, so that snapshots cost each event the same.
        size = sum(1 + len(state.usages) for state in self.runs.values())
        self.snapshot_due = self.version + EVENTS_PER_SNAPSHOT + 8 * size
