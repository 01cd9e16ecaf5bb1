"""Which alerts an account has just earned. Each crossing raises one."""

from collections.abc import Iterator

from ledger.events.alerts import AlertRaised
from ledger.events.runs import Closure
from ledger.instants import NEVER, Instant
from projections.account import Account, alert_subject
from projections.standing import Rule, Standing
from projections.tallies import CONCURRENT


def alerts_due(
    account: Account, standing: Standing, now: Instant, refusal: Closure | None = None
) -> Iterator[AlertRaised]:
    for rule in standing.rules:
        refused = refusal is not None and refusal.allowance == rule.allowance.id
        if (refused or rule.tally.used >= rule.alert_from) and now < rule.window.end:
            yield from _crossings(account, standing, rule, now, refused)
    if account.wallet.grants and alert_subject(None, None) not in account.alerts:
        balance = account.wallet.balance(now)
        if balance <= standing.plan.credits_low_micros:
            yield AlertRaised(now, "credits.low", standing.plan_id, credits_micros=balance)


def _crossings(
    account: Account, standing: Standing, rule: Rule, now: Instant, refused: bool
) -> Iterator[AlertRaised]:
    """A refusal counts as 100%, as the last run that fits seldom ends on the limit exactly."""
    allowance, used, span = rule.allowance, rule.tally.used, rule.tally.gauge.span
    if rule.tally.gauge.meter == CONCURRENT:
        return
    last = account.alerts.get(alert_subject(allowance.id, rule.member))
    # A rolling window never starts again, so it alerts at most once in its span.
    is_same = (
        last
        and last.limit == rule.limit
        and last.plan == standing.plan_id
        and (last.at + span > now if span else last.window == rule.window.start)
    )
    passed = last.percent if last and is_same else 0
    for percent in sorted(set(allowance.alert_at)):
        is_crossed = 0 < rule.limit * percent <= used * 100 or (refused and percent == 100)
        if percent > passed and is_crossed:
            yield AlertRaised(
                now,
                "allowance.reached" if percent == 100 else "allowance.threshold",
                standing.plan_id,
                rule.member,
                allowance.id,
                allowance.meter,
                percent,
                rule.limit,
                used,
                rule.window.start,
                None if rule.window.end == NEVER else rule.window.end,
            )
