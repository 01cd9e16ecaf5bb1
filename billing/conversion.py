"""Who met a 402, and what they did next."""

from typing import Any

from typing_extensions import TypedDict

from billing.accounts import named
from billing.service import Service
from billing.spend import Span
from ledger.instants import rfc3339
from projections.reports.tables import LIMITED, MILESTONES, OWN_COMPUTE, RUNS

OUTCOMES = ("upgradedAt", "boughtCreditAt", "connectedAt")

_MILESTONE = (
    f"(SELECT min(at) FROM {MILESTONES} m "
    "WHERE m.account = met.account AND m.kind = '{}' AND m.at >= met.first)"
)
_QUERY = f"""
SELECT member, plan, first, times, {_MILESTONE.format("upgraded")}, {_MILESTONE.format("bought")},
    (SELECT min(at) FROM {RUNS} r WHERE r.member = met.member AND {OWN_COMPUTE})
FROM (
    SELECT member, account, plan, min(at) AS first, count(*) AS times FROM {RUNS}
    WHERE {LIMITED} AND at >= ? AND at < ? GROUP BY member, account, plan
) met ORDER BY first, member
"""


class Conversion(TypedDict):
    limited: int
    converted: int
    upgraded: int
    boughtCredit: int
    connected: int
    rows: list[dict[str, Any]]


def conversion_report(service: Service, ask: Span) -> Conversion:
    """A row for each user, from their first 402 in the span. What followed may be later."""
    with service.reports.current() as session:
        found = session.query(_QUERY, *ask.window)
    with service.log() as log:
        names = log.names_of(row[0] for row in found)
    rows: dict[str, dict[str, Any]] = {}
    for member, plan, first, times, *outcomes in found:
        if member not in rows:
            rows[member] = {
                **named(names.get(member)),
                "plan": plan or None,
                "firstRefusedAt": rfc3339(first),
                "refusals": 0,
                # Own compute that was in use before the 402 is no conversion.
                **{
                    name: rfc3339(at) if at is not None and at >= first else None
                    for name, at in zip(OUTCOMES, outcomes, strict=True)
                },
            }
        rows[member]["refusals"] += times
    upgraded, bought, connected = (
        sum(bool(row[name]) for row in rows.values()) for name in OUTCOMES
    )
    return {
        "limited": len(rows),
        "converted": sum(any(row[name] for name in OUTCOMES) for row in rows.values()),
        "upgraded": upgraded,
        "boughtCredit": bought,
        "connected": connected,
        "rows": list(rows.values()),
    }
