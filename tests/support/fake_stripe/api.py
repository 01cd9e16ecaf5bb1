import json
import re
from typing import NamedTuple
from urllib.parse import unquote

from . import forms, schemas
from .errors import InvalidParameters, Refusal
from .faults import REQUEST_FAULTS
from .state import API_VERSION, DAY, State, locked


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: dict


class Api(State):
    """What every request passes through: the key, faults, parameter checks and idempotency."""

    def __init__(self, clock):
        super().__init__(clock)
        self.requests = []
        self.down = False
        self.broken_customers = set()
        self._planned_faults = []
        self._outcomes = {}
        self._routes = [
            (re.compile(re.sub(r"\{\w+\}", "([^/]+)", " ".join(member.route))), member)
            for member in (getattr(self, name) for name in dir(self))
            if hasattr(member, "route")
        ]

    @locked
    def fail_next(self, kind, method, path_prefix):
        if kind not in REQUEST_FAULTS:
            raise ValueError(f"{kind} is not one of {REQUEST_FAULTS}")
        self._planned_faults.append((kind, method.upper(), path_prefix))

    @locked
    def _answer(self, method, path, form, headers):
        """The reply, or None when it is to be lost."""
        self.requests.append((method, path))
        fault = None
        try:
            if self.down:
                raise Refusal("Stripe is unavailable.", 503, "api_error")
            self._authenticate(headers)
            fault = self._draw_fault(method, path)
            if fault == "rate_limited":
                raise Refusal("Too many requests.", 429, code="rate_limit")
            key = headers.get("Idempotency-Key") if method == "POST" else None
            reply = self._run_once(key, f"{method} {path}", forms.decode(form), fault)
        except Refusal as refusal:
            reply = _reply(refusal.body, refusal.status)
        return None if fault == "lost_reply" else reply

    def _authenticate(self, headers):
        key = headers.get("Authorization", "").removeprefix("Bearer ")
        if key != self.secret_key:
            shown = key[:8] + "*" * (len(key) - 12) + key[8:][-4:]
            raise Refusal(f"Invalid API Key provided: {shown}", 401)
        if headers.get("Stripe-Version", API_VERSION) != API_VERSION:
            raise Refusal(f"The fake speaks only {API_VERSION}.")

    def _draw_fault(self, method, path):
        for planned in self._planned_faults:
            kind, planned_method, prefix = planned
            if method == planned_method and path.startswith(prefix):
                self._planned_faults.remove(planned)
                return kind
        return next(filter(self.faults.strikes, REQUEST_FAULTS), None)

    def _run_once(self, key, target, form, fault):
        handler, ids = self._resolve(target)
        schemas.check(" ".join(handler.route), form)
        params = forms.typed(form)
        if self.broken_customers and self.broken_customers & self._customers_named(params, ids):
            raise Refusal("This customer's requests fail.", 500, "api_error")
        if key and len(key) > 255:
            raise InvalidParameters("An idempotency key holds 255 characters.")
        expires, request, reply = self._outcomes.get(key, (0, None, None))
        if self._now() < expires:
            if request != (target, form):
                raise Refusal(
                    f"The key {key} was used with other parameters.", 400, "idempotency_error"
                )
            replayed = {"Idempotent-Replayed": "true", "Stripe-Should-Retry": "false"}
            return reply._replace(headers=replayed)
        reply = _execute(handler, params, ids, fault, target)
        if key:
            self._outcomes[key] = (self._now() + DAY, (target, form), reply)
        return reply

    def _resolve(self, target):
        for pattern, handler in self._routes:
            if match := pattern.fullmatch(target):
                return handler, [unquote(part) for part in match.groups()]
        raise Refusal(f"Unrecognized request URL ({target}).", 404)

    def _customers_named(self, params, ids):
        tables = (self.subscriptions, self.invoices, self.sessions, self.charges)
        owners = [table[name]["customer"] for name in ids for table in tables if name in table]
        return {params.get("customer"), *ids, *owners}


def _execute(handler, params, ids, fault, target):
    failure = _reply({"error": {"type": "api_error", "message": "Something went wrong."}}, 500)
    if fault == "server_error":
        return failure
    try:
        result = handler(params, *ids)
    except InvalidParameters:
        raise
    except Refusal as refusal:
        return _reply(refusal.body, refusal.status)
    if result["object"] == "list":
        result["url"] = target.partition(" ")[2]
    return failure if fault == "error_after_write" else _reply(result)


def _reply(body, status=200):
    return Reply(status, json.dumps(body).encode(), {})
