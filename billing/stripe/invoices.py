"""Stripe charges the base price and prorations itself, and statements take those lines from it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from billing.stripe.client import Object, Stripe, seconds, stripe_unit
from ledger.events.money import Line
from ledger.events.stripe import StripeInvoiceSeen
from ledger.instants import DAY, SECOND, Instant, rfc3339
from ledger.transaction import Transaction
from projections.account import Account

_STILL_CHANGING = 100 * DAY  # An invoice that is voided later than this is not noticed.


class Invoice(NamedTuple):
    id: str
    status: str
    lines: list[tuple[str, Line]]  # Each with its price's id, and as yet no plan.


def read_from(account: Account) -> Instant | None:
    """Invoices from before the account followed Stripe are history."""
    first = next((term for term in account.subscription.terms if term.by_stripe), None)
    if first is None:
        return None
    return max(first.since - DAY, account.stripe.invoices_read_at - _STILL_CHANGING)


def list_invoices(stripe: Stripe, customer: str, since: Instant) -> list[Object]:
    created = {"gte": seconds(since)}
    return list(stripe.each(stripe.v1.invoices.list, customer=customer, created=created))[::-1]


def read_invoice(stripe: Stripe, invoice: Object) -> Invoice:
    lines = invoice["lines"]["data"]
    if invoice["lines"]["has_more"]:
        lines = stripe.each(stripe.v1.invoices.line_items.list, invoice["id"])
    return Invoice(invoice["id"], invoice["status"], list(_priced_lines(invoice["id"], lines)))


def _priced_lines(invoice_id: str, lines: Iterator[Object]) -> Iterator[tuple[str, Line]]:
    for line in lines:
        price = ((line.get("pricing") or {}).get("price_details") or {}).get("price")
        parent = line.get("parent") or {}
        is_proration = (parent.get(parent.get("type", "")) or {}).get("proration")
        discounts = sum(each["amount"] for each in line.get("discount_amounts") or ())
        micros = (line["amount"] - discounts) * stripe_unit(line["currency"])
        if price and micros and not (line.get("metadata") or {}).get("runtab_item"):
            start, end = (line["period"][edge] * SECOND for edge in ("start", "end"))
            # Stripe's own description is not stored: an operator can put anything in it.
            dates = f"{rfc3339(start)[:10]} to {rfc3339(end)[:10]}, on {invoice_id}"
            yield price, Line("proration" if is_proration else "base", dates, 1, micros, "", start)


def record_invoice(
    tx: Transaction, account: Account, invoice: Invoice, plans: dict[str, str | None]
) -> None:
    """Its lines count from when it is final, and are taken back if it is voided."""
    before = account.stripe.invoices.get(invoice.id)
    if before == invoice.status:
        return
    sign = (invoice.status != "void") - (before not in (None, "void"))
    lines = [
        replace(
            line,
            plan=plan,
            description=f"{'Voided: ' * (sign < 0)}{plan}, {line.description}",
            amount_micros=sign * line.amount_micros,
        )
        for price, line in invoice.lines
        if sign and (plan := plans[price])
    ]
    tx.append(account, StripeInvoiceSeen(tx.now, invoice.id, invoice.status, tuple(lines)))
