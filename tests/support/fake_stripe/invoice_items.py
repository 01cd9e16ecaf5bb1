from .errors import Refusal, require
from .state import State, pick, route


def item_subscription(item):
    return item["parent"] and item["parent"]["subscription_details"]["subscription"]


class InvoiceItems(State):
    @route("POST", "/v1/invoiceitems")
    def _create_item(self, params, **fields):
        require(params, "customer", "amount", "currency")
        customer, now = self._live_customer(params["customer"]), self._now()
        period = params.get("period", {"start": now, "end": now})
        if period["end"] < period["start"]:
            raise Refusal("The period ends before it starts.", param="period")
        parent = None
        if name := params.get("subscription"):
            if self.subscriptions.find(name, "subscription")["customer"] != customer["id"]:
                raise Refusal("That is another customer's subscription.", param="subscription")
            parent = {
                "type": "subscription_details",
                "subscription_details": {"subscription": name},
            }
        item = self._new(
            "ii",
            "invoiceitem",
            params,
            amount=params["amount"],
            currency=params["currency"].lower(),
            discountable=params.get("discountable", params["amount"] >= 0),
            invoice=None,
            parent=parent,
            period=period,
            pricing=None,
            proration=False,
            quantity=1,
            **pick(params, "customer", "description"),
        )
        item.update(fields, date=item.pop("created"))
        if "invoice" in params:
            self._attach(self.invoices.find(params["invoice"], "invoice"), [item])
        self._emit("invoiceitem.created", item)
        return self.items.add(item)

    @route("GET", "/v1/invoiceitems")
    def _list_items(self, params):
        pending = params.get("pending")
        return self.items.page(
            params, "customer", "invoice", keep=lambda i: pending in (None, i["invoice"] is None)
        )

    def _pending_items(self, invoice, subscription_id=None):
        return [
            item
            for item in self.items.having("customer", invoice["customer"])
            if item["invoice"] is None
            and item["currency"] == invoice["currency"]
            and (subscription_id is None or item_subscription(item) in (None, subscription_id))
        ]
