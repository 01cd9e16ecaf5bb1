"""Puts users on plans, and forgets them."""

from typing import NotRequired

from msgspec.structs import replace
from typing_extensions import TypedDict

from billing.accounts import USER, find_account, not_in_future, open_account
from billing.plans import no_such_plan
from billing.service import Service
from ledger.errors import InvalidRequest, NotFound
from ledger.events.accounts import DetailsSet, Subscribed, Term, UserForgotten
from ledger.instants import CLOCK_TOLERANCE, rfc3339
from ledger.transaction import Transaction
from projections.account import Account
from projections.config import config_of
from projections.fields import Model, Slug, Text, Time, Zone


class PutUser(Model):
    plan: Slug
    started_at: Time | None = None
    """When periods start from. It may lie in the past. Left out, the period stays as it is."""
    time_zone: Zone | None = None
    """For `day`, `week` and `month` allowances. UTC until it is set."""
    stripe_customer: Text | None = None


class UserAnswer(TypedDict):
    user: str
    plan: str | None
    startedAt: NotRequired[str]
    timeZone: str
    stripeCustomer: NotRequired[str]


def put_user(tx: Transaction, user: str, body: PutUser) -> UserAnswer:
    config = config_of(tx)
    if body.plan not in config.plans:
        raise InvalidRequest(f"plan: {no_such_plan(config, body.plan)}")
    started_at = body.started_at
    if started_at is not None:
        started_at = not_in_future(started_at, tx.now, "startedAt")

    account = open_account(tx, USER + user)
    details = (body.time_zone or account.time_zone, body.stripe_customer or account.stripe_customer)
    if details != (account.time_zone, account.stripe_customer):
        tx.append(account, DetailsSet(tx.now, *details))
    current = account.term_at(tx.now)
    if current is None or not (
        body.started_at is None or 0 <= body.started_at - current.anchor <= CLOCK_TOLERANCE
    ):
        since = tx.now if started_at is None else started_at
        tx.append(account, Subscribed(tx.now, Term(since, body.plan, since, account.time_zone)))
    elif current.plan != body.plan:
        tx.append(account, Subscribed(tx.now, replace(current, since=tx.now, plan=body.plan)))
    return get_user(tx, user)


def known_user(tx: Transaction, user: str) -> Account:
    if account := find_account(tx, USER + user):
        return account
    raise NotFound("there is no user with that id")


def get_user(tx: Transaction, user: str) -> UserAnswer:
    account = known_user(tx, user)
    term = account.term_at(tx.now)
    answer: UserAnswer = {
        "user": user,
        "plan": term.plan if term else None,
        "timeZone": account.time_zone,
    }
    if term:
        answer["startedAt"] = rfc3339(term.anchor)
    if account.stripe_customer:
        answer["stripeCustomer"] = account.stripe_customer
    return answer


def forget_user(service: Service, user: str) -> None:
    """Deletes the one row that ties the user's id to their events. Totals stay whole."""

    def forget(tx: Transaction) -> None:
        account = known_user(tx, user)
        tx.append(account, UserForgotten(tx.now))
        tx.forget(USER + user, account.stream)

    service.run(forget)
    service.database.scrub()
