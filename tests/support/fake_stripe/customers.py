from .errors import Refusal
from .state import State, locked, pick, route
from .subscriptions import ENDED


class Customers(State):
    @locked
    def add_customer(self, **fields):
        return self._create_customer(fields, **fields)["id"]

    @locked
    def delete_customer(self, customer):
        for subscription in self.subscriptions.having("customer", customer):
            if subscription["status"] not in ENDED:
                self.cancel(subscription["id"])
        row = self.customers[customer]
        self._emit("customer.deleted", row)
        row.clear()
        row.update(id=customer, object="customer", deleted=True)

    @route("POST", "/v1/customers")
    def _create_customer(self, params, /, **fields):
        customer = self._new(
            "cus",
            "customer",
            params,
            balance=params.get("balance", 0),
            currency=None,
            invoice_settings={"default_payment_method": None} | params.get("invoice_settings", {}),
            **pick(params, "email", "name", "description"),
        )
        customer.update(fields)
        self._emit("customer.created", customer)
        return self.customers.add(customer)

    @route("GET", "/v1/customers/{customer}")
    def _retrieve_customer(self, params, customer):
        return self.customers.find(customer)

    def _live_customer(self, customer):
        row = self.customers.find(customer, "customer")
        if row.get("deleted"):
            message = f"No such customer: '{customer}'"
            raise Refusal(message, code="resource_missing", param="customer")
        return row
