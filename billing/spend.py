"""Who spent what."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from billing.accounts import TEAM, USER
from billing.service import Service
from ledger.errors import InvalidRequest
from ledger.instants import Instant
from projections.fields import Model, Text, Zone, parse_time
from projections.reports.spend import GROUPS, TAG, SpendQuery, spend
from projections.reports.tables import MEASURES
from projections.windows import LIFETIME, Window
from router.classes import DEFAULT_ORDER
from router.money import MAX_AMOUNT

MAX_GROUPS = 12

_NOBODY = "-"  # No account has this id.
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def instant_of(text: str, zone: str) -> Instant:
    """A date alone is the start of that day in the zone."""
    if _DATE.fullmatch(text):
        text = datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).isoformat()
    return parse_time(text.replace(" ", "+") if "T" in text else text)  # A query loses its plus.


def _checked_moment(text: str) -> str:
    instant_of(text, "UTC")
    return text


Moment = Annotated[Text, AfterValidator(_checked_moment)]


class AskAt(Model):
    at: Moment | None = None
    """Picks the period. The default is now."""

    @property
    def instant(self) -> Instant | None:
        return instant_of(self.at, "UTC") if self.at else None


class Span(Model):
    start: Moment | None = Field(None, alias="from")
    """Inclusive: an RFC 3339 time, or a date."""
    end: Moment | None = Field(None, alias="to")
    """Exclusive: an RFC 3339 time, or a date."""
    time_zone: Zone = "UTC"
    """The zone in which days start."""

    @cached_property
    def window(self) -> Window:
        window = Window(
            instant_of(self.start, self.time_zone) if self.start else LIFETIME.start,
            instant_of(self.end, self.time_zone) if self.end else LIFETIME.end,
        )
        if window.start > window.end:
            raise InvalidRequest("from: lies after to")
        return window


class PagedSpan(Span):
    limit: Annotated[int, Field(ge=1, le=MAX_AMOUNT)] | None = None
    """The most rows to give. Left out, all of them."""
    offset: Annotated[int, Field(ge=0, le=MAX_AMOUNT)] = 0
    """How many rows to skip."""

    @property
    def page(self) -> slice:
        return slice(self.offset, self.limit and self.offset + self.limit)


class PayerSpan(Span):
    user: Text | None = None
    team: Text | None = None

    def accounts(self, service: Service) -> list[str | None]:
        """The opaque ids of the user and the team, where they were given."""
        names = [self.user and USER + self.user, self.team and TEAM + self.team]
        if not any(names):
            return [None, None]
        with service.log() as log:
            found = log.accounts_of(filter(None, names))
        return [name and found.get(name, _NOBODY) for name in names]


def _groups(given: list[str]) -> list[str]:
    groups = [*dict.fromkeys(filter(None, map(str.strip, ",".join(given).split(","))))]
    if len(groups) > MAX_GROUPS:
        raise ValueError(f"takes at most {MAX_GROUPS} groups")
    for group in groups:
        if group not in GROUPS and not (re.match(r"tag\..", group) and group.isprintable()):
            raise ValueError(f"takes any of {', '.join(GROUPS)} and {TAG}NAME")
    return groups


class AskSpend(PayerSpan):
    group_by: Annotated[list[str], AfterValidator(_groups)] = ["class"]
    """Any of `class,kind,user,team,plan,provider,model,day` and `tag.NAME`, or none."""


class Report(TypedDict):
    rows: list[dict[str, Any]]


def spend_report(service: Service, ask: AskSpend, classes: Sequence[str] = ()) -> Report:
    member, team = ask.accounts(service)
    query = SpendQuery(ask.group_by, ask.window, ask.time_zone, member, team, classes)
    with service.reports.current() as session:
        sums = spend(session, query)
    columns = [*ask.group_by, *map(to_camel, MEASURES)]
    rows: list[dict[str, Any]] = [
        dict(zip(columns, (*key, *measures), strict=True)) for key, measures in sums.items()
    ]
    for column in {"user", "team"}.intersection(ask.group_by):
        _name(service, rows, column)
    rows.sort(key=lambda row: [row[group] or "" for group in ask.group_by])
    rows.sort(key=lambda row: (row.get("day", ""), -row["costMicros"]))
    return {"rows": rows}


def savings_report(service: Service, ask: AskSpend) -> Report:
    """What the app would have paid for the runs that users' own compute served."""
    own = [each for each in DEFAULT_ORDER if each != "app"]
    columns = [*ask.group_by, "runs", "savedMicros"]
    rows = [
        {name: row[name] for name in columns} for row in spend_report(service, ask, own)["rows"]
    ]
    return {"rows": sorted(rows, key=lambda row: (row.get("day", ""), -row["savedMicros"]))}


def _name(service: Service, rows: list[dict[str, Any]], column: str) -> None:
    """Swaps opaque ids for the app's own. A forgotten user has none."""
    with service.log() as log:
        names = log.names_of(filter(None, (row[column] for row in rows)))
    for row in rows:
        row[column] = names.get(row[column], "").partition(":")[2] or None
