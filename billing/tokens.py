"""A secret that was handed out is found again by a claim on its digest."""

from billing.keys import digest_of
from billing.service import Service
from ledger.events.base import Recorded
from ledger.log import recorded


def token_claim(kind: str, token: str) -> str:
    return f"{kind}:{digest_of(token.encode())}"


def claimed(service: Service, claim: str) -> Recorded | None:
    """Away from the writer, which a stranger's guesses must not hold up."""
    with service.log() as log:
        return next(map(recorded, log.claimed([claim])), None)
