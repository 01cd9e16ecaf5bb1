from .state import State, locked, route

CLOSED_DISPUTES = ("won", "lost", "warning_closed", "prevented")


class Payments(State):
    @locked
    def refund(self, payment_intent, amount):
        [charge] = self.charges.having("payment_intent", payment_intent)
        total = charge["amount_refunded"] + amount
        if amount <= 0 or total > charge["amount"]:
            raise ValueError(f"{amount} can't be refunded from {charge['id']}")
        self._change(
            "charge.refunded", charge, amount_refunded=total, refunded=total == charge["amount"]
        )

    @locked
    def dispute(self, payment_intent, status):
        """Open the payment's dispute if it has none, then move it to this status."""
        [charge] = self.charges.having("payment_intent", payment_intent)
        closed = status in CLOSED_DISPUTES
        if not charge["disputed"]:
            charge["disputed"] = True
            opened = self._new(
                "du",
                "dispute",
                amount=charge["amount"],
                charge=charge["id"],
                currency=charge["currency"],
                payment_intent=payment_intent,
                reason="general",
                status="needs_response" if closed else status,
            )
            self._emit("charge.dispute.created", self.disputes.add(opened))
        [dispute] = self.disputes.having("charge", charge["id"])
        self._change(f"charge.dispute.{'closed' if closed else 'updated'}", dispute, status=status)
        return dispute["id"]

    @route("GET", "/v1/charges/{charge}")
    def _retrieve_charge(self, params, charge_id):
        return self.charges.find(charge_id)

    @route("GET", "/v1/charges")
    def _list_charges(self, params):
        return self.charges.page(params, "customer", "payment_intent")

    @route("GET", "/v1/disputes")
    def _list_disputes(self, params):
        return self.disputes.page(params, "charge", "payment_intent")

    def _charge(self, bill, amount, payment_intent, intent_data=None):
        charge = self._new(
            "ch",
            "charge",
            intent_data,
            amount=amount,
            amount_captured=amount,
            amount_refunded=0,
            captured=True,
            currency=bill["currency"],
            customer=bill["customer"],
            disputed=False,
            paid=True,
            payment_intent=payment_intent,
            refunded=False,
            status="succeeded",
        )
        self._emit("charge.succeeded", self.charges.add(charge))
