"""Which fold reads which stream."""

from ledger.state import State
from projections.account import Account
from projections.adjustments import RECONCILIATIONS, Adjustments
from projections.config import CONFIG, Config

ANSWERS = "answers"  # Idempotency keys of requests that have no user.
CATALOGUES = "catalogues"
DELIVERIES = "deliveries"  # Attempts to send alerts.

_SHARED: dict[str, type[State]] = {
    CONFIG: Config,
    RECONCILIATIONS: Adjustments,
    ANSWERS: State,
    CATALOGUES: State,
    DELIVERIES: State,
}


def state_type(stream: str) -> type[State]:
    return _SHARED.get(stream, Account)
