"""Which allowance is used up, with credit now paying for the runs behind it."""

from billing.subscriptions import preview_payer
from ledger.events.runs import Ask
from ledger.transaction import Transaction
from projections.verdict import Room


def allowance_on_credit(tx: Transaction, name: str) -> str | None:
    """None too when the next run would be refused for another cause."""
    payer = preview_payer(tx, name)
    standing = payer.standing(tx, tx.now)
    room = Room(payer.account, standing, tx.now, "app", Ask(), ())
    if room.closure or not -room.credit < room.included <= 0:
        return None
    return next(rule.allowance.id for rule in standing.rules if rule.takes_credit)
