"""What is left of a user's plan."""

from typing_extensions import TypedDict

from billing.accounts import USER, find_account
from ledger.errors import NotFound
from ledger.events.accounts import Term
from ledger.instants import NEVER, Instant, rfc3339
from ledger.transaction import Transaction
from projections.account import Account
from projections.balance import Reading, readings
from projections.config import config_of
from projections.tallies import Meter


class AllowanceBalance(TypedDict):
    id: str
    meter: Meter
    per: str
    limit: int
    used: int
    held: int
    remaining: int
    periodStart: str
    resetsAt: str | None


class Balance(TypedDict):
    plan: str | None
    creditsMicros: int
    allowances: list[AllowanceBalance]


def balance(tx: Transaction, user: str, at: Instant | None) -> Balance:
    at = tx.now if at is None else at
    account = find_account(tx, USER + user)
    if not (account and account.terms) and (plan := config_of(tx).default_plan):
        account = _as_if_started(tx, account, plan)
    if account is None:
        raise NotFound("there is no user with that id, and no default plan")
    term = account.term_at(at)
    return {
        "plan": term.plan if term else None,
        "creditsMicros": 0,
        "allowances": [_allowance(account, reading) for reading in readings(tx, account, at)],
    }


def _as_if_started(tx: Transaction, account: Account | None, plan: str) -> Account:
    """What the user's first run would find. Looking writes nothing."""
    copy = account.detached() if account else Account("")
    copy.terms = [Term(tx.now, plan, tx.now, copy.time_zone)]
    return copy


def _allowance(account: Account, reading: Reading) -> AllowanceBalance:
    allowance, (start, end), used, held = reading
    return {
        "id": allowance.id,
        "meter": allowance.meter,
        "per": allowance.per,
        "limit": allowance.limit,
        "used": used,
        "held": held,
        "remaining": max(allowance.limit - used - held, 0),
        "periodStart": rfc3339(account.terms[0].since if end == NEVER else start),
        "resetsAt": None if end == NEVER else rfc3339(end),
    }
