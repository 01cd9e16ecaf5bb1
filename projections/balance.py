"""What is left of an account's allowances at a time."""

from typing import NamedTuple

from ledger.instants import Instant
from ledger.transaction import Transaction
from projections.account import Account
from projections.plans import Allowance
from projections.tallies import Tally
from projections.verdict import held_now
from projections.windows import Window


class Reading(NamedTuple):
    allowance: Allowance
    window: Window
    used: int
    held: int


def readings(tx: Transaction, account: Account, at: Instant) -> list[Reading]:
    plan = account.plan_at(tx, at)
    if at == tx.now:
        tallies = account.standing(tx, at).allowances
    else:
        tallies = []
        for allowance in plan.plan.allowances if plan else ():
            start, end = account.window_of(allowance, at)
            until_then = Tally(allowance.gauge, start, min(end, at + 1))
            tallies.append((allowance, account.count(tx, until_then)))
    lapsed = account.lapsed(max(at, tx.now))
    return [
        Reading(allowance, account.window_of(allowance, at), tally.used, held_now(tally, lapsed))
        for allowance, tally in tallies
    ]
