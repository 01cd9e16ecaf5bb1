"""Do limits convert?"""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from api.dashboard.dates import DateRange, Dates
from api.dashboard.forms import checked
from api.dashboard.rendering import render
from api.http.routing import Ledger
from billing.conversion import Conversion, conversion_report
from billing.service import Service
from billing.spend import Span

router = APIRouter()

PAGE_SIZE = 25


@router.get("/conversion")
def conversion(
    request: Request,
    service: Ledger,
    dates: Dates,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    report = _page_of_report(service, dates, offset)
    return render(request, "conversion.html", report=report, offset=offset, size=PAGE_SIZE)


def _page_of_report(service: Service, dates: DateRange, offset: int) -> Conversion:
    """Slices here until the report takes `limit` and `offset`."""
    report = conversion_report(service, checked(Span, dates.span))
    return {**report, "rows": report["rows"][offset : offset + PAGE_SIZE]}
