import hmac
import json
import time

from .errors import InvalidParameters
from .state import API_VERSION, DAY, HOUR, State, locked, route


class Events(State):
    def __init__(self, clock):
        super().__init__(clock)
        self._unsent = []
        self._delayed = []

    @locked
    def take_webhooks(self):
        now, faults = self._now(), self.faults
        for event in self._unsent:
            if faults.strikes("webhook_dropped"):
                continue
            for _ in range(1 + faults.strikes("webhook_doubled")):
                delay = faults.random.randint(1, HOUR) if faults.strikes("webhook_late") else 0
                self._delayed.append((now + delay, event))
        self._unsent = []
        due = [event for at, event in self._delayed if at <= now]
        self._delayed = [(at, event) for at, event in self._delayed if at > now]
        for here in range(len(due)):
            if faults.strikes("reorder"):
                there = faults.random.randrange(len(due))
                due[here], due[there] = due[there], due[here]
        bodies = [json.dumps(event).encode() for event in due]
        return [(body, self.sign(body)) for body in bodies]

    def sign(self, body, secret=None, age_seconds=0):
        # The SDK checks a signature's age against the real time, not the test's clock.
        stamp = int(time.time() - age_seconds)
        signed = b"%d.%s" % (stamp, body.encode() if isinstance(body, str) else body)
        digest = hmac.new((secret or self.webhook_secret).encode(), signed, "sha256").hexdigest()
        return {"Content-Type": "application/json", "Stripe-Signature": f"t={stamp},v1={digest}"}

    @route("GET", "/v1/events")
    def _list_events(self, params):
        types, oldest = params.get("types", []), self._now() - 30 * DAY
        if len(types) > 20:
            raise InvalidParameters("At most 20 types are allowed.", param="types")
        return self.events.page(
            params,
            "type",
            keep=lambda e: e["created"] >= oldest and (not types or e["type"] in types),
        )

    def _emit(self, kind, subject, previous=None):
        data = {"object": subject} | ({"previous_attributes": previous} if previous else {})
        event = {
            "id": self._id("evt"),
            "object": "event",
            "api_version": API_VERSION,
            "created": self._now(),
            "data": json.loads(json.dumps(data)),
            "livemode": False,
            "pending_webhooks": 1,
            "request": {"id": None, "idempotency_key": None},
            "type": kind,
        }
        self._unsent.append(self.events.add(event))

    def _change(self, kind, subject, **changes):
        previous = {name: subject[name] for name in changes if subject[name] != changes[name]}
        subject.update(changes)
        if previous:
            self._emit(kind, subject, previous)
