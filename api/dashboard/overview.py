"""Where does the money go, and whose is it?"""

from fastapi import APIRouter, Request, Response

from api.dashboard.dates import Dates
from api.dashboard.rendering import render

router = APIRouter()


@router.get("/")
def overview(request: Request, dates: Dates) -> Response:
    return render(request, "overview.html")
