"""Users and their balances."""

from typing import Annotated

from fastapi import Body, Query
from typing_extensions import TypedDict

from api.http.routing import IdInPath, Ledger, documented, new_router
from billing import balances, users
from billing.balances import Balance
from billing.spend import AskAt
from billing.users import PutUser, UserAnswer

router = new_router("Users")

_USER = {"plan": "pro", "startedAt": "2026-12-15T09:30:00Z", "timeZone": "Europe/Berlin"}
_STORED_USER = {"user": "user-17", **_USER}
_ALLOWANCE = {
    "id": "spend",
    "meter": "costMicros",
    "per": "period",
    "limit": 5000000,
    "used": 9000,
    "held": 50000,
    "remaining": 4941000,
    "periodStart": "2027-01-15T09:30:00Z",
    "resetsAt": "2027-02-15T09:30:00Z",
}

At = Annotated[AskAt, Query()]


@router.put("/v1/users/{user}", **documented(_STORED_USER))
def put_user(
    service: Ledger, user: IdInPath, body: Annotated[PutUser, Body(examples=[_USER])]
) -> UserAnswer:
    """Puts a user on a plan. Their usage stays."""
    return service.run(lambda tx: users.put_user(tx, user, body))


@router.get("/v1/users/{user}", **documented(_STORED_USER, "runs", "read"))
def get_user(service: Ledger, user: IdInPath) -> UserAnswer:
    """A user's plan and settings."""
    return service.run(lambda tx: users.get_user(tx, user))


class Forgotten(TypedDict):
    forgotten: bool


@router.delete("/v1/users/{user}", **documented({"forgotten": True}))
def forget_user(service: Ledger, user: IdInPath) -> Forgotten:
    """Erases the user's id. Their events stay, with nothing that says whose they are."""
    users.forget_user(service, user)
    return {"forgotten": True}


@router.get(
    "/v1/users/{user}/balance",
    **documented({"plan": "pro", "creditsMicros": 0, "allowances": [_ALLOWANCE]}, "runs", "read"),
)
def get_balance(service: Ledger, user: IdInPath, at: At) -> Balance:
    """What is used, held and left of each allowance."""
    return service.run(lambda tx: balances.balance(tx, user, at.instant))
