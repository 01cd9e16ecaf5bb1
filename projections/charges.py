"""Splits usage into what is included, then credit, then overage."""

from collections.abc import Sequence

from ledger.events.runs import Charge, Run
from ledger.instants import NEVER
from projections.account import Account
from projections.entries import Entry
from projections.standing import Rule, Standing
from projections.verdict import credit_units, overage_left
from router.money import divide_half_up


def charges_for(
    account: Account,
    standing: Standing,
    run: Run,
    entries: Sequence[Entry],
    earlier: Sequence[Charge] = (),
) -> tuple[Charge, ...]:
    """`entries` are not yet in the tallies. `earlier` are the run's own charges so far."""
    charges = []
    for rule in standing.billed:
        units = sum(map(rule.tally.measure, entries))
        if units > 0 and not run.history:
            split = _charge(account, standing, rule, run, units)
        elif units < 0:
            split = _give_back(account, rule, -units, earlier)
        else:
            continue
        if any(split):
            where = (rule.allowance.id, rule.window.start, standing.period.start)
            charges.append(Charge(*where, standing.plan_id or "", standing.price_version, *split))
    return tuple(charges)


def _charge(
    account: Account, standing: Standing, rule: Rule, run: Run, units: int
) -> tuple[int, int, int]:
    """What neither credit nor overage takes is the operator's loss, unless it is a debt."""
    excess = units - max(rule.limit - rule.tally.used, 0)
    if excess <= 0:
        return 0, 0, 0
    on_credit = 0
    if rule.takes_credit:
        affordable = credit_units(standing, account.wallet.balance(run.started_at))
        may_owe = rule.overage_units is None and (run.on_credit or affordable)
        on_credit = min(excess, NEVER if may_owe else affordable)
    rate = standing.credit_rate
    burnt = divide_half_up(on_credit * rate.numerator, rate.denominator)
    return on_credit, burnt, min(excess - on_credit, overage_left(account, rule))


def _give_back(
    account: Account, rule: Rule, units: int, earlier: Sequence[Charge]
) -> tuple[int, int, int]:
    """Takes from the top of the window, as later usage moves into the room that is freed."""
    charged = account.dues.excess_in(rule.allowance.id, rule.window.start)
    total = charged.credit_units + charged.overage_units
    own = sum(c.credit_units + c.overage_units for c in earlier if c.allowance == rule.allowance.id)
    freed = 0 if rule.tally.gauge.span else total - max(rule.tally.used - units - rule.limit, 0)
    returned = min(units, total, max(own, freed, 0))
    due = account.dues.by_key.get(rule.due_key)
    overage = min(returned, charged.overage_units, due.overage_units if due else 0)
    on_credit = min(returned - overage, charged.credit_units)
    burnt = on_credit and divide_half_up(on_credit * charged.credit_micros, charged.credit_units)
    return -on_credit, -burnt, -overage
