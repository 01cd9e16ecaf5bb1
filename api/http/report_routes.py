"""Reports across users."""

from typing import Annotated

from fastapi import Query

from api.http.routing import Ledger, documented, new_router
from billing.spend import AskSpend, SpendAnswer, spend_report

router = new_router("Reports")

_ROW = {
    "class": "app",
    "runs": 12,
    "costMicros": 108000,
    "inputTokens": 18000,
    "outputTokens": 3600,
    "cacheReadTokens": 0,
    "cacheWriteTokens": 0,
    "webSearches": 0,
    "unpriced": 0,
}


@router.get("/v1/spend", **documented({"rows": [_ROW]}, "read"))
def get_spend(service: Ledger, query: Annotated[AskSpend, Query()]) -> SpendAnswer:
    """Runs, cost and tokens, added up by any of their dimensions."""
    return spend_report(service, query)
