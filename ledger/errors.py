"""Every failure that a caller can be told about, with the code that names it."""


class RuntabError(Exception):
    code = "internal_error"

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InvalidRequest(RuntabError):
    code = "invalid_request"


class TooLarge(RuntabError):
    code = "too_large"


class NotFound(RuntabError):
    code = "not_found"


class Unauthorized(RuntabError):
    code = "unauthorized"


class Forbidden(RuntabError):
    code = "forbidden"


class IdempotencyConflict(RuntabError):
    code = "idempotency_conflict"


class RunEnded(RuntabError):
    code = "run_ended"


class AlreadyServed(RuntabError):
    code = "already_served"


class RateLimited(RuntabError):
    code = "rate_limited"


class LedgerUnavailable(RuntabError):
    code = "ledger_unavailable"


class UnusableLedger(RuntabError):
    """The database is not one that this release may open."""

    code = "unusable_ledger"
