"""Events of an account's life, apart from its runs."""

from ledger.events.base import Event, Value
from ledger.instants import Instant


class AccountOpened(Event, frozen=True):
    topic = "account.opened"


class Term(Value, frozen=True):
    """The plan and the cycle of periods that hold from an instant until the next term."""

    since: Instant
    plan: str | None
    anchor: Instant  # Periods start at this wall-clock time each month,
    zone: str  # in this zone, which stays when the user moves so that no period shifts.


class Subscribed(Event, frozen=True):
    """Replaces every term from this one's start on."""

    topic = "account.subscribed"

    term: Term


class DetailsSet(Event, frozen=True):
    topic = "account.details_set"

    time_zone: str
    stripe_customer: str | None = None


class UserForgotten(Event, frozen=True):
    topic = "account.forgotten"
