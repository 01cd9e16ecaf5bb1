"""Adds up usage over any span of time, by any of its dimensions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import add
from zoneinfo import ZoneInfo

from ledger.instants import Instant, to_datetime
from ledger.storage.base import Session
from projections.reports.tables import MEASURES, RUNS, SLOT, TOTALS
from projections.windows import Window, calendar_window

GROUPS = ("class", "kind", "user", "team", "plan", "provider", "model", "day")
TAG = "tag."

_PAYERS = {
    "user": "member",
    "team": "CASE WHEN account <> member THEN account END",
    "account": "account",
}

Sums = dict[tuple[str | None, ...], list[int]]  # MEASURES, by the values of the groups.


@dataclass(frozen=True)
class SpendQuery:
    groups: Sequence[str]
    window: Window
    zone: str = "UTC"
    member: str | None = None
    team: str | None = None
    classes: Sequence[str] = ()

    @property
    def needs_single_runs(self) -> bool:
        by_payer = any(group in _PAYERS or group.startswith(TAG) for group in self.groups)
        return bool(self.member or self.team or by_payer)


def spend(session: Session, query: SpendQuery) -> Sums:
    sums: Sums = {}
    for day, window in _days(session, query):
        for table, part in _sources(query, window):
            for row in _add_up(session, query, table, part, day):
                key = tuple(value or None for value in row[: len(query.groups)])
                measures = [int(value) for value in row[-len(MEASURES) :]]
                sums[key] = list(map(add, sums[key], measures)) if key in sums else measures
    return {key: measures for key, measures in sums.items() if any(measures)}


def _days(session: Session, query: SpendQuery) -> Iterator[tuple[str, Window]]:
    """The days that have runs, or the whole span if days are not asked for."""
    if "day" not in query.groups:
        yield "", query.window
        return
    start, end = query.window
    while True:
        where, values = _where(query, Window(start, end))
        [(first,)] = session.query(f"SELECT min(at) FROM {RUNS} WHERE {where}", *values)
        if first is None:
            return
        day = calendar_window("day", query.zone, first)
        name = to_datetime(day.start, ZoneInfo(query.zone)).date().isoformat()
        yield name, Window(max(start, day.start), min(end, day.end))
        start = day.end


def _sources(query: SpendQuery, window: Window) -> list[tuple[str, Window]]:
    """Whole slots come from the totals, and only the ragged ends from single runs."""
    first, last = -(-window.start // SLOT) * SLOT, window.end // SLOT * SLOT
    if query.needs_single_runs or first >= last:
        return [(RUNS, window)]
    ends = [Window(window.start, first), Window(last, window.end)]
    return [(TOTALS, Window(first, last)), *((RUNS, end) for end in ends if end.start < end.end)]


def _where(query: SpendQuery, window: Window) -> tuple[str, list[Instant | str]]:
    where = "at >= ? AND at < ?"
    values: list[Instant | str] = [*window]
    for column, wanted in (("member", query.member), ("account", query.team)):
        if wanted:
            where += f" AND {column} = ?"
            values.append(wanted)
    if query.classes:
        where += f" AND class IN ({', '.join('?' * len(query.classes))})"
    return where, [*values, *query.classes]


def _add_up(
    session: Session, query: SpendQuery, table: str, window: Window, day: str
) -> list[Sequence[str]]:
    columns, values = [], []
    for group in query.groups:
        if group == "day":
            columns.append("CAST(? AS text)")
            values.append(day)
        elif group.startswith(TAG):
            columns.append(session.json_field.format("tags"))
            values.append(group.removeprefix(TAG))
        else:
            columns.append(_PAYERS.get(group, group))
    columns.append("apart")
    where, bounds = _where(query, window)
    return session.query(
        f"SELECT {', '.join(columns)}, {', '.join(f'sum({name})' for name in MEASURES)} "
        f"FROM {table} WHERE {where} "
        f"GROUP BY {', '.join(str(place + 1) for place in range(len(columns)))}",
        *values,
        *bounds,
    )
