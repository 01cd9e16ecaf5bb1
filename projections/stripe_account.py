"""What an account knows of its Stripe customer."""

from msgspec import Struct

from ledger.events.base import Event
from ledger.events.money import StatementClosed
from ledger.events.stripe import (
    StripeInvoiceSeen,
    StripeItemIntended,
    StripeItemSeen,
    StripeSubscriptionSeen,
)
from ledger.instants import NEVER, Instant

ENDED = ("canceled", "incomplete_expired")


class Item(Struct, omit_defaults=True):
    """One line of overage, on its way to an invoice."""

    intent: StripeItemIntended
    first_tried_at: Instant
    invoice_item: str | None = None
    invoice: str | None = None


class StripeAccount(Struct, omit_defaults=True):
    subscription: StripeSubscriptionSeen | None = None
    closes_at: Instant = NEVER
    invoices: dict[str, str] = {}  # The status of each.
    invoices_read_at: Instant = 0
    # Statements that closed while a customer was linked: when, and which lines bill overage.
    owed: dict[int, tuple[Instant, list[int]]] = {}
    items: dict[str, Item] = {}

    @property
    def is_subscribed(self) -> bool:
        return self.subscription is not None and self.subscription.status not in ENDED

    def apply(self, event: Event) -> None:
        match event:
            case StripeSubscriptionSeen():
                self.subscription, self.closes_at = event, event.closes_at or NEVER
            case StripeInvoiceSeen():
                self.invoices[event.invoice], self.invoices_read_at = event.status, event.at
            case StripeItemIntended():
                self.items.setdefault(event.item, Item(event, event.at)).intent = event
            case StripeItemSeen():
                item = self.items[event.item]
                item.invoice_item, item.invoice = event.invoice_item, event.invoice


def overage_lines(statement: StatementClosed) -> list[int]:
    lines = enumerate(statement.lines)
    return [place for place, line in lines if line.type == "overage" and line.amount_micros]
