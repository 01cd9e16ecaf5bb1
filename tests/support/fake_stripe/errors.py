class Refusal(Exception):
    def __init__(self, message, status=400, kind="invalid_request_error", **details):
        super().__init__(message)
        self.status = status
        self.body = {"error": {"type": kind, "message": message, **details}}


class InvalidParameters(Refusal):
    """Raised before any work starts, so the idempotency key stays unused."""


def require(params, *names):
    for name in names:
        if params.get(name) in (None, ""):
            message = f"Missing required param: {name}."
            raise InvalidParameters(message, code="parameter_missing", param=name)
