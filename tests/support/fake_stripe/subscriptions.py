from copy import deepcopy

from .errors import Refusal
from .invoices import invoice_subscription
from .lines import pricing
from .periods import period_end
from .state import DAY, HOUR, State, locked, merged_metadata, route

ENDED = ("canceled", "incomplete_expired")
UPDATED = "customer.subscription.updated"


class Subscriptions(State):
    @locked
    def subscribe(
        self, customer, price_id, status="active", trial_days=0, metadata=None, quantity=1
    ):
        self._live_customer(customer)
        now, price = self._now(), self.prices[price_id]
        trial_end = now + trial_days * DAY if trial_days else None
        unpaid = status == "incomplete" or customer in self._declining
        subscription = self._new(
            "sub",
            "subscription",
            {"metadata": metadata or {}},
            billing_cycle_anchor=trial_end or now,
            billing_mode={"type": "flexible"},
            cancel_at=None,
            cancel_at_period_end=False,
            canceled_at=None,
            collection_method="charge_automatically",
            currency=price["currency"],
            customer=customer,
            default_payment_method=self._id("pm"),
            ended_at=None,
            latest_invoice=None,
            pause_collection=None,
            start_date=now,
            status="trialing" if trial_days else "incomplete" if unpaid else "active",
            trial_end=trial_end,
            trial_start=trial_end and now,
        )
        name = subscription["id"]
        item = self._new(
            "si", "subscription_item", price=price, quantity=quantity, subscription=name
        )
        url = f"/v1/subscription_items?subscription={name}"
        subscription["items"] = {"object": "list", "data": [item], "has_more": False, "url": url}
        self._start_period(self.subscriptions.add(subscription), now, trial_end)
        invoice = self._bill(subscription, "subscription_create")
        self._emit("customer.subscription.created", subscription)
        self._emit("invoice.created", invoice)
        if subscription["status"] == "incomplete":
            self._finalize(invoice)
            self._at(now + 23 * HOUR, self._expire_incomplete, subscription)
        else:
            self._advance(invoice)
        if status not in ("active", "incomplete"):
            self.set_status(name, status)
        return name

    @locked
    def change_price(self, sub_id, price_id, proration_behavior="create_prorations"):
        subscription, price, now = self._running(sub_id), self.prices[price_id], self._now()
        before, item = deepcopy(subscription["items"]), _item(subscription)
        old = item["price"]
        if price is old:
            return
        if price["currency"] != old["currency"] or not price["recurring"]:
            raise Refusal("The price must recur in the subscription's currency.", param="items")
        on_trial = subscription["status"] == "trialing"
        restarts = not on_trial and price["recurring"] != old["recurring"]
        prorates = not on_trial and proration_behavior != "none"
        if prorates:
            self._prorate(subscription, old, -1)
            if not restarts:
                self._prorate(subscription, price, 1)
        item["price"] = price
        if restarts:
            subscription["billing_cycle_anchor"] = now
            self._start_period(subscription, now)
        self._emit(UPDATED, subscription, {"items": before})
        if restarts or (prorates and proration_behavior == "always_invoice"):
            invoice = self._bill(subscription, "subscription_update", with_plan=restarts)
            self._emit("invoice.created", invoice)
            self._advance(invoice)

    @locked
    def cancel(self, sub_id, at_period_end=False):
        subscription, now = self._running(sub_id), self._now()
        if at_period_end:
            end = _item(subscription)["current_period_end"]
            self._change(UPDATED, subscription, cancel_at=end, canceled_at=now)
        else:
            subscription.update(cancel_at=None, canceled_at=now)
            self._end(subscription, now)

    @locked
    def uncancel(self, sub_id):
        self._change(UPDATED, self._running(sub_id), cancel_at=None, canceled_at=None)

    @locked
    def set_status(self, sub_id, status):
        if status == "canceled":
            self.cancel(sub_id)
            return
        subscription, now = self.subscriptions[sub_id], self._now()
        if subscription["status"] == "paused" and _item(subscription)["current_period_end"] <= now:
            subscription["billing_cycle_anchor"] = now
            self._at(now, self._end_period, subscription)
            _item(subscription)["current_period_end"] = now
        ended_at = now if status in ENDED else None
        self._change(UPDATED, subscription, status=status, ended_at=ended_at)

    @route("GET", "/v1/subscriptions")
    def _list_subscriptions(self, params):
        if "customer" in params:
            self.customers.find(params["customer"], "customer")
        wanted = params.get("status")

        def keep(subscription):
            status = subscription["status"]
            groups = {None: status != "canceled", "all": True, "ended": status in ENDED}
            return groups.get(wanted, status == wanted)

        page = self.subscriptions.page(params, "customer", keep=keep)
        if "data.customer" in params.get("expand", []):
            page["data"] = [s | {"customer": self.customers[s["customer"]]} for s in page["data"]]
        return page

    @route("GET", "/v1/subscriptions/{subscription_exposed_id}")
    def _retrieve_subscription(self, params, sub_id):
        return self.subscriptions.find(sub_id)

    @route("POST", "/v1/subscriptions/{subscription_exposed_id}")
    def _update_subscription(self, params, sub_id):
        subscription = self._running(sub_id)
        for change in params.get("items", []):
            if change.get("id") != _item(subscription)["id"]:
                raise Refusal("Name the item's id: Stripe would add a second item.", param="items")
            price = self._active_price(change.get("price"))
            self.change_price(sub_id, price["id"], params.get("proration_behavior"))
        self._change(
            UPDATED, subscription, metadata=merged_metadata(subscription["metadata"], params)
        )
        return subscription

    def _running(self, sub_id):
        subscription = self.subscriptions.find(sub_id)
        if subscription["status"] in ENDED:
            raise Refusal(f"{sub_id} has ended and can't be changed.")
        return subscription

    def _prorate(self, subscription, price, sign):
        item, now = _item(subscription), self._now()
        start, end = item["current_period_start"], item["current_period_end"]
        share = max(end - now, 0) / (end - start)
        details = {"subscription": subscription["id"], "subscription_item": item["id"]}
        params = {
            "amount": sign * round(price["unit_amount"] * item["quantity"] * share),
            "currency": price["currency"],
            "customer": subscription["customer"],
            "description": "Remaining time" if sign > 0 else "Unused time",
            "discountable": False,
            "period": {"start": min(now, end), "end": end},
        }
        parent = {"type": "subscription_details", "subscription_details": details}
        self._create_item(params, parent=parent, pricing=pricing(price), proration=True)

    def _start_period(self, subscription, start, end=None):
        item = _item(subscription)
        end = end or period_end(
            subscription["billing_cycle_anchor"], item["price"]["recurring"], start
        )
        item.update(current_period_start=start, current_period_end=end)
        if subscription["cancel_at"]:
            subscription["cancel_at"] = end
        self._at(end, self._end_period, subscription)

    def _end_period(self, subscription, due):
        item, status = _item(subscription), subscription["status"]
        if status in (*ENDED, "paused") or item["current_period_end"] != due:
            return
        past = {"period_start": item["current_period_start"], "period_end": due}
        if subscription["cancel_at"]:
            self._end(subscription, due)
            if not any(
                i["proration"] for i in self._pending_items(subscription, subscription["id"])
            ):
                return
            invoice = self._bill(subscription, "subscription_cycle", with_plan=False, **past)
        else:
            previous = {"items": deepcopy(subscription["items"])}
            if status == "trialing":
                previous["status"], subscription["status"] = status, "active"
            self._start_period(subscription, due)
            invoice = self._bill(subscription, "subscription_cycle", **past)
            self._emit(UPDATED, subscription, previous)
        self._finalize_at(invoice, due + HOUR)
        self._emit("invoice.created", invoice)

    def _end(self, subscription, when):
        subscription.update(status="canceled", ended_at=when)
        for invoice in self.invoices.having("customer", subscription["customer"]):
            if invoice_subscription(invoice) == subscription["id"]:
                self._change(
                    "invoice.updated", invoice, auto_advance=False, automatically_finalizes_at=None
                )
        self._emit("customer.subscription.deleted", subscription)

    def _expire_incomplete(self, subscription, due):
        if subscription["status"] == "incomplete":
            self.set_status(subscription["id"], "incomplete_expired")
            if self.invoices[subscription["latest_invoice"]]["status"] == "open":
                self.void_invoice(subscription["latest_invoice"])


def _item(subscription):
    return subscription["items"]["data"][0]
