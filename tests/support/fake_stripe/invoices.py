from .errors import Refusal, require
from .lines import item_line, plan_line
from .state import HOUR, State, locked, merged_metadata, pick, route
from .table import first_page

MAX_ITEMS = 250
MINIMUM_CHARGES = {"gbp": 30}


def invoice_subscription(invoice):
    return invoice["parent"] and invoice["parent"]["subscription_details"]["subscription"]


class Invoices(State):
    def __init__(self, clock):
        super().__init__(clock)
        self.lines = {}
        self._declining = set()

    @locked
    def decline(self, customer, declining=True):
        if declining:
            self._declining.add(customer)
            return
        self._declining.discard(customer)
        for invoice in self.invoices.having("customer", customer):
            if invoice["status"] == "open" and self._card_for(invoice):
                self._pay(invoice)

    @locked
    def void_invoice(self, invoice_id):
        invoice = self.invoices[invoice_id]
        if invoice["status"] not in ("open", "uncollectible"):
            raise ValueError(f"{invoice_id} is {invoice['status']}, so it can't be voided")
        customer = self.customers[invoice["customer"]]
        if not customer.get("deleted"):
            customer["balance"] += invoice["starting_balance"] - invoice["ending_balance"]
        self._move(invoice, "void", "voided", auto_advance=False)

    @route("POST", "/v1/invoices")
    def _create_invoice(self, params):
        require(params, "customer")
        customer = self._live_customer(params["customer"])
        subscription = params.get("subscription") and self.subscriptions.find(
            params["subscription"], "subscription"
        )
        invoice = self._draft({"currency": customer["currency"] or "usd"} | params, subscription)
        if subscription or params.get("pending_invoice_items_behavior") == "include":
            self._attach(
                invoice, self._pending_items(invoice, params.get("subscription"))[:MAX_ITEMS]
            )
        self._emit("invoice.created", invoice)
        if invoice["auto_advance"]:
            self._finalize_at(invoice, self._now() + HOUR)
        return invoice

    @route("GET", "/v1/invoices/{invoice}")
    def _retrieve_invoice(self, params, invoice_id):
        return self.invoices.find(invoice_id)

    @route("GET", "/v1/invoices")
    def _list_invoices(self, params):
        name = params.get("subscription")
        return self.invoices.page(
            params, "customer", "status", keep=lambda i: name in (None, invoice_subscription(i))
        )

    @route("GET", "/v1/invoices/{invoice}/lines")
    def _list_lines(self, params, invoice_id):
        lines = self.lines[self.invoices.find(invoice_id)["id"]]
        if cursor := params.get("starting_after"):
            names = [line["id"] for line in lines]
            if cursor not in names:
                raise Refusal(
                    f"No such line: '{cursor}'", code="resource_missing", param="starting_after"
                )
            lines = lines[names.index(cursor) + 1 :]
        return first_page(lines, params)

    @route("POST", "/v1/invoices/{invoice}/add_lines")
    def _add_lines(self, params, invoice_id):
        require(params, "lines")
        invoice = self.invoices.find(invoice_id)
        self._attach(
            invoice,
            [self.items.find(line.get("invoice_item"), "lines") for line in params["lines"]],
        )
        self._emit("invoice.updated", invoice)
        return invoice

    @route("POST", "/v1/invoices/{invoice}/remove_lines")
    def _remove_lines(self, params, invoice_id):
        _require_draft(invoice := self.invoices.find(invoice_id))
        removed = {line["id"] for line in params["lines"] if line["behavior"] == "unassign"}
        for line in [line for line in self.lines[invoice_id] if line["id"] in removed]:
            self.items[line["parent"]["invoice_item_details"]["invoice_item"]]["invoice"] = None
            self.lines[invoice_id].remove(line)
        self._extend(invoice, [])
        return invoice

    @route("POST", "/v1/invoices/{invoice}/finalize")
    def _finalize_invoice(self, params, invoice_id):
        invoice = self.invoices.find(invoice_id)
        _require_draft(invoice)
        invoice["auto_advance"] = params.get("auto_advance", invoice["auto_advance"])
        self._finalize(invoice)
        self._at(self._now(), self._advance, invoice)
        return invoice

    def _draft(self, params, subscription=None):
        now = self._now()
        invoice = self._new(
            "in",
            "invoice",
            params,
            amount_paid=0,
            attempt_count=0,
            attempted=False,
            auto_advance=params.get("auto_advance", False),
            automatically_finalizes_at=None,
            billing_reason="manual",
            collection_method=params.get("collection_method", "charge_automatically"),
            ending_balance=None,
            hosted_invoice_url=None,
            number=None,
            parent=subscription
            and {
                "type": "subscription_details",
                "quote_details": None,
                "subscription_details": {
                    "subscription": subscription["id"],
                    "metadata": merged_metadata({}, subscription),
                },
            },
            period_end=now,
            period_start=now,
            starting_balance=0,
            status="draft",
            status_transitions=dict.fromkeys(
                ["finalized_at", "marked_uncollectible_at", "paid_at", "voided_at"]
            ),
            **pick(params, "customer", "currency", "default_payment_method", "description"),
        )
        self.lines[invoice["id"]] = []
        self._extend(invoice, [])
        return self.invoices.add(invoice)

    def _bill(self, subscription, reason, with_plan=True, **fields):
        params = pick(subscription, "customer", "currency")
        invoice = self._draft(
            params | {"auto_advance": subscription["status"] != "unpaid"}, subscription
        )
        invoice.update(fields, billing_reason=reason)
        self._attach(invoice, self._pending_items(invoice, subscription["id"])[:MAX_ITEMS])
        self._extend(invoice, [plan_line(subscription)] if with_plan else [])
        subscription["latest_invoice"] = invoice["id"]
        return invoice

    def _attach(self, invoice, items):
        _require_draft(invoice)
        if len({item["id"] for item in items if item["invoice"] is None}) < len(items):
            raise Refusal("An invoice item is already on an invoice.", param="lines")
        if any(item[name] != invoice[name] for item in items for name in ("customer", "currency")):
            raise Refusal("An item's customer and currency must be the invoice's.", param="lines")
        held = sum(
            i["invoice"] == invoice["id"]
            for i in self.items.having("customer", invoice["customer"])
        )
        if held + len(items) > MAX_ITEMS:
            raise Refusal(f"An invoice holds at most {MAX_ITEMS} items.", param="lines")
        for item in items:
            item["invoice"] = invoice["id"]
        self._extend(invoice, map(item_line, items))

    def _extend(self, invoice, added):
        lines = self.lines[invoice["id"]]
        shared = {"object": "line_item", "invoice": invoice["id"], "currency": invoice["currency"]}
        lines += [
            {"id": self._id("il"), **shared, "subtotal": line["amount"], **line} for line in added
        ]
        total = sum(line["amount"] for line in lines)
        url = f"/v1/invoices/{invoice['id']}/lines"
        invoice["lines"] = first_page(lines, {}) | {"total_count": len(lines), "url": url}
        invoice.update(subtotal=total, total=total, total_excluding_tax=total)
        invoice.update(amount_due=max(total, 0), amount_remaining=max(total, 0))

    def _finalize_at(self, invoice, due):
        if invoice["auto_advance"]:
            invoice["automatically_finalizes_at"] = due
            self._at(due, self._advance, invoice)

    def _advance(self, invoice, due=None):
        if invoice["auto_advance"] and invoice["status"] == "draft":
            self._finalize(invoice)
        if not invoice["auto_advance"] or invoice["status"] != "open" or invoice["attempted"]:
            return
        if self._card_for(invoice) and invoice["customer"] not in self._declining:
            self._pay(invoice)
            return
        invoice.update(attempted=True, attempt_count=1)
        self._emit("invoice.payment_failed", invoice)
        self._follow_payment(invoice, ("active",), "past_due")

    def _finalize(self, invoice):
        customer = self.customers[invoice["customer"]]
        balance = customer.get("balance", 0)
        owed = invoice["total"] + balance
        # A credit, or a debt too small to charge, waits on the balance for the next invoice.
        due = owed if owed >= MINIMUM_CHARGES.get(invoice["currency"], 50) else 0
        if not customer.get("deleted"):
            customer.update(balance=owed - due, currency=invoice["currency"])
        self._move(
            invoice,
            "open",
            "finalized",
            amount_due=due,
            amount_remaining=due,
            automatically_finalizes_at=None,
            ending_balance=owed - due,
            hosted_invoice_url=f"https://invoice.stripe.invalid/{invoice['id']}",
            number=f"FAKE-{next(self._serials):06}",
            starting_balance=balance,
        )
        if not due:
            self._pay(invoice)

    def _pay(self, invoice):
        if due := invoice["amount_due"]:
            invoice["attempt_count"] += 1
            self._charge(invoice, due, self._id("pi"))
        self._move(
            invoice,
            "paid",
            "paid",
            amount_paid=due,
            amount_remaining=0,
            attempted=True,
            auto_advance=False,
        )
        self._emit("invoice.payment_succeeded", invoice)
        self._follow_payment(invoice, ("incomplete", "past_due", "unpaid"), "active")

    def _move(self, invoice, status, verb, **fields):
        invoice.update(fields, status=status)
        invoice["status_transitions"][f"{verb}_at"] = self._now()
        self._emit(f"invoice.{verb}", invoice)

    def _follow_payment(self, invoice, before, after):
        subscription = self.subscriptions.get(invoice_subscription(invoice))
        if (
            subscription
            and subscription["latest_invoice"] == invoice["id"]
            and subscription["status"] in before
        ):
            self.set_status(subscription["id"], after)

    def _card_for(self, invoice):
        subscription = self.subscriptions.get(invoice_subscription(invoice), {})
        settings = self.customers[invoice["customer"]].get("invoice_settings", {})
        return any(row.get("default_payment_method") for row in (invoice, subscription, settings))


def _require_draft(invoice):
    if invoice["status"] != "draft":
        raise Refusal(f"{invoice['id']} is no longer a draft.", code="invoice_not_editable")
