from .errors import Refusal, require
from .state import DAY, State, locked, pick, route


class Checkout(State):
    def __init__(self, clock):
        super().__init__(clock)
        self.checkout_params = {}

    @locked
    def complete_checkout(self, session_id, paid=True):
        session, params = self.sessions[session_id], self.checkout_params[session_id]
        if session["status"] != "open":
            raise ValueError(f"{session_id} is {session['status']}")
        session.update(status="complete", url=None, payment_status="paid" if paid else "unpaid")
        creates_customer = (
            session["mode"] == "subscription" or params.get("customer_creation") == "always"
        )
        if creates_customer and not session["customer"]:
            session["customer"] = self.add_customer(email=session["customer_email"])
            self.sessions.index(session, "customer")
        if session["mode"] == "subscription":
            data, line = params.get("subscription_data", {}), params["line_items"][0]
            trial_days = data.get("trial_period_days", 0)
            status = "active" if paid else "incomplete"
            name = self.subscribe(
                session["customer"],
                line["price"],
                status,
                trial_days,
                data.get("metadata"),
                line["quantity"],
            )
            session.update(subscription=name, invoice=self.subscriptions[name]["latest_invoice"])
        else:
            session["payment_intent"] = self._id("pi")
            self.sessions.index(session, "payment_intent")
            if paid:
                self._charge_checkout(session)
        self._emit("checkout.session.completed", session)
        return session["subscription"] or session["payment_intent"]

    @locked
    def settle_checkout(self, session_id):
        session = self.sessions[session_id]
        if (session["status"], session["payment_status"]) != ("complete", "unpaid"):
            raise ValueError(f"{session_id} awaits no payment")
        if session["mode"] == "payment":
            self._charge_checkout(session)
        elif self.invoices[session["invoice"]]["status"] == "open":
            self._pay(self.invoices[session["invoice"]])
        session["payment_status"] = "paid"
        self._emit("checkout.session.async_payment_succeeded", session)

    @route("POST", "/v1/checkout/sessions")
    def _create_checkout(self, params):
        require(params, "mode", "line_items", "success_url")
        if "customer" in params:
            self._live_customer(params["customer"])
        subscribing, total = params["mode"] == "subscription", 0
        misplaced = "payment_intent_data" if subscribing else "subscription_data"
        if misplaced in params:
            raise Refusal(f"{misplaced} doesn't suit this mode.", param=misplaced)
        trial_days = params.get("subscription_data", {}).get("trial_period_days")
        if trial_days is not None and not 1 <= trial_days <= 730:
            raise Refusal("A trial lasts from 1 to 730 days.", param="subscription_data")
        for line in params["line_items"]:
            require(line, "quantity")
            price = line.get("price_data") or self._active_price(line.get("price"))
            if bool(price.get("recurring")) != subscribing:
                raise Refusal("The price's type doesn't suit this mode.", param="line_items")
            total += 0 if trial_days else price["unit_amount"] * line["quantity"]
        session = self._new(
            "cs_test",
            "checkout.session",
            params,
            amount_subtotal=total,
            amount_total=total,
            currency=price["currency"],
            expires_at=params.get("expires_at", self._now() + DAY),
            invoice=None,
            payment_intent=None,
            payment_status="unpaid",
            status="open",
            subscription=None,
            ui_mode="hosted_page",
            **pick(params, "mode", "customer", "customer_email", "client_reference_id"),
            **pick(params, "success_url", "cancel_url"),
        )
        session["url"] = f"https://checkout.stripe.invalid/{session['id']}"
        self.checkout_params[session["id"]] = params
        self._at(session["expires_at"], self._expire_checkout, session)
        return self.sessions.add(session)

    @route("POST", "/v1/checkout/sessions/{session}/expire")
    def _expire_checkout_now(self, params, session_id):
        session = self.sessions.find(session_id)
        if session["status"] != "open":
            raise Refusal("Only an open session can be expired.")
        self._expire_checkout(session, None)
        return session

    @route("GET", "/v1/checkout/sessions/{session}")
    def _retrieve_checkout(self, params, session_id):
        return self.sessions.find(session_id)

    @route("GET", "/v1/checkout/sessions")
    def _list_checkouts(self, params):
        return self.sessions.page(params, "customer", "payment_intent", "status", "subscription")

    @route("POST", "/v1/billing_portal/sessions")
    def _create_portal(self, params):
        require(params, "customer")
        self._live_customer(params["customer"])
        if flow := params.get("flow_data"):
            require(flow, "type")
            if flow["type"].startswith("subscription_"):
                require(flow, flow["type"])
                details = flow[flow["type"]]
                subscription = self.subscriptions.find(details.get("subscription"), "flow_data")
                if subscription["customer"] != params["customer"]:
                    raise Refusal("That is another customer's subscription.", param="flow_data")
        fields = pick(params, "customer", "return_url")
        session = self._new("bps", "billing_portal.session", flow=flow, **fields)
        session["url"] = f"https://billing.stripe.invalid/{session['id']}"
        return self.portal_sessions.add(session)

    def _charge_checkout(self, session):
        intent_data = self.checkout_params[session["id"]].get("payment_intent_data")
        self._charge(session, session["amount_total"], session["payment_intent"], intent_data)

    def _expire_checkout(self, session, due):
        if session["status"] == "open":
            self._change("checkout.session.expired", session, status="expired", url=None)
