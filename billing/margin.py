"""What was billed, less what the app's own compute cost."""

from collections import Counter, defaultdict
from typing import Any, Literal

from typing_extensions import TypedDict

from billing.accounts import named
from billing.credits import Amount
from billing.reconcile.accepted import accepted_gaps
from billing.revenue import review_accounts
from billing.service import Service
from billing.spend import Report, Span
from ledger.errors import InvalidRequest
from ledger.events.config import ExchangeRateSet
from ledger.instants import Instant, rfc3339
from ledger.transaction import Transaction
from projections.config import config_of
from projections.fields import Model, Time
from projections.reports.spend import SpendQuery, spend
from projections.reports.tables import REVENUE
from router.money import MICROS_PER_UNIT, Micros, divide_half_up


class AskMargin(Span):
    group_by: Literal["user", "plan"] = "user"
    """By `user`, a team stands for its members."""


def margin_report(service: Service, ask: AskMargin) -> Report:
    """Thinnest margin first. A currency with no rate is listed apart, and leaves it unknown."""
    review_accounts(service)
    rates = service.run(lambda tx: {k: dict(v) for k, v in config_of(tx).exchange_rates.items()})
    column = "account" if ask.group_by == "user" else "plan"
    with service.reports.current() as session:
        costs = spend(session, SpendQuery([column], ask.window, classes=["app"]))
        revenue = session.query(
            f"SELECT {column}, currency, at, micros FROM {REVENUE} WHERE at >= ? AND at < ?",
            *ask.window,
        )
    billed: dict[str | None, Counter[str]] = defaultdict(Counter)
    for key, currency, at, micros in revenue:
        billed[key or None].update(converted(rates.get(currency, {}), at, currency, int(micros)))

    keys = [*{*billed, *(key for (key,) in costs)}]
    with service.log() as log:
        names = log.names_of(filter(None, keys)) if column == "account" else {}
    rows = []
    for key in keys:
        runs, cost, *_ = costs.get((key,), (0, 0))
        unconverted = dict(billed[key])
        dollars = unconverted.pop("usd", 0)
        row: dict[str, Any] = {"plan": key}
        if column == "account":
            row = {"user": None, "team": None, **named(names.get(key or ""))}
        row |= {"runs": runs, "billedMicros": dollars, "costMicros": cost}
        row["marginMicros"] = None if unconverted else dollars - cost
        rows.append({**row, "unconverted": unconverted} if unconverted else row)
    nobody = {"plan": None} if column == "plan" else {"user": None, "team": None}
    for provider, gap in accepted_gaps(service, ask.window).items():
        figures = {"runs": 0, "billedMicros": 0, "costMicros": gap, "marginMicros": -gap}
        rows.append({**nobody, **figures, "adjustment": provider})
    rows.sort(key=lambda row: (row["marginMicros"] is None, row["marginMicros"] or 0, str(row)))
    return {"rows": rows}


def converted(
    rates: dict[Instant, Micros], at: Instant, currency: str, micros: Micros
) -> dict[str, Micros]:
    since = max((since for since in rates if since <= at), default=None)
    if since is None:
        return {currency: micros}
    return {"usd": divide_half_up(micros * rates[since], MICROS_PER_UNIT)}


class PutRate(Model):
    usd_micros: Amount
    """What one unit of the currency is worth."""
    since: Time | None = None
    """Left out, a first rate holds for all time, and a later one from now."""


class RateAnswer(TypedDict):
    currency: str
    since: str
    usdMicros: int


def set_rate(tx: Transaction, currency: str, body: PutRate) -> RateAnswer:
    if currency == "usd":
        raise InvalidRequest("currency: usd needs no rate")
    config = config_of(tx)
    since = body.since
    if since is None:
        since = tx.now if currency in config.exchange_rates else 0
    tx.append(config, ExchangeRateSet(tx.now, currency, since, body.usd_micros))
    return {"currency": currency, "since": rfc3339(since), "usdMicros": body.usd_micros}
