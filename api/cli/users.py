"""Commands on users."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from api.cli.support import TEXT, on_ledger

if TYPE_CHECKING:
    from billing.service import Service


@click.group()
def users() -> None:
    """Manage users."""


@users.command()
@click.argument("user", type=TEXT)
@on_ledger()
def forget(service: Service, user: str) -> None:
    """Erase USER's id for good.

    Their events and all totals stay, with nothing that says whose they were. If the same id
    comes back, it is a new user with fresh allowances.
    """
    from api.cli.output import show
    from billing.users import forget_user

    forget_user(service, user)
    show({"forgotten": True}, "The user is forgotten. Their usage stays in the totals.")


COMMANDS = (users,)
