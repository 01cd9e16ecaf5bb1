import heapq
import itertools
import threading
from functools import wraps

from .faults import Faults
from .table import Table

HOUR = 3600
DAY = 24 * HOUR
API_VERSION = "2026-12-16.endive"


def locked(method):
    @wraps(method)
    def holding_the_lock(self, *args, **kwargs):
        with self._lock:
            return method(self, *args, **kwargs)

    return holding_the_lock


def route(method, path):
    def mark(handler):
        handler.route = (method, path)
        return handler

    return mark


def pick(params, *names):
    return {name: params.get(name) or None for name in names}


def merged_metadata(current, params):
    given = params.get("metadata", {})
    return {} if given == "" else {k: v for k, v in (current | given).items() if v != ""}


class State:
    def __init__(self, clock):
        self.secret_key = "sk_test_" + "fake" * 6
        self.webhook_secret = "whsec_" + "fake" * 8
        self.faults = Faults()
        self.customers = Table("customer")
        self.products = Table("product")
        self.prices = Table("price")
        self.subscriptions = Table("subscription", "customer")
        self.sessions = Table("checkout.session", "customer", "payment_intent")
        self.portal_sessions = Table("billing_portal.session")
        self.invoices = Table("invoice", "customer")
        self.items = Table("invoiceitem", "customer", time_field="date")
        self.charges = Table("charge", "customer", "payment_intent")
        self.disputes = Table("dispute", "charge", "payment_intent")
        self.events = Table("event")
        self._clock = clock
        self._lock = threading.RLock()
        self._serials = itertools.count(1)
        self._timers = []

    @locked
    def tick(self):
        """Do everything that has fallen due by the clock, in order."""
        while self._timers and self._timers[0][0] <= self._now():
            due, _, action, subject = heapq.heappop(self._timers)
            action(subject, due)

    def _at(self, due, action, subject):
        heapq.heappush(self._timers, (due, next(self._serials), action, subject))

    def _now(self):
        return self._clock() // 1_000_000

    def _id(self, prefix):
        # Scrambled, because Stripe's ids don't sort by age.
        return f"{prefix}_{next(self._serials) * 0x9E3779B97F4A7C15 % 2**64:016x}"

    def _new(self, prefix, kind, params=None, /, **fields):
        return {
            "id": self._id(prefix),
            "object": kind,
            "created": self._now(),
            "livemode": False,
            "metadata": merged_metadata({}, params or {}),
            **fields,
        }
