"""Do limits convert?"""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from api.dashboard.dates import Dates
from api.dashboard.forms import checked
from api.dashboard.rendering import render
from api.http.routing import Ledger
from billing.conversion import conversion_report
from billing.spend import PagedSpan

router = APIRouter()

PAGE_SIZE = 25


@router.get("/conversion")
def conversion(
    request: Request,
    service: Ledger,
    dates: Dates,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    ask = checked(PagedSpan, {**dates.span, "limit": PAGE_SIZE, "offset": offset})
    report = conversion_report(service, ask)
    return render(request, "conversion.html", report=report, offset=offset, size=PAGE_SIZE)
