"""Which allowance is used up, with credit now paying for the runs behind it."""

from typing import cast

from billing.service import Service
from billing.subscriptions import preview_payer
from billing.tokens import claimed, token_claim
from ledger.events.access import UsageLinkMade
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


def own_allowance_on_credit(service: Service, token: str) -> str | None:
    """For the user of a link that `own_usage` has accepted."""
    if (found := claimed(service, token_claim("link", token))) is None:
        return None
    stream = cast(UsageLinkMade, found.event).account

    def read(tx: Transaction) -> str | None:
        name = tx.names_of([stream]).get(stream)
        return allowance_on_credit(tx, name) if name else None

    return service.run(read)
