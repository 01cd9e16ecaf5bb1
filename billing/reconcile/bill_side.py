"""Adds bills up by day and model. Where files overlap, the one given later counts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from billing.reconcile.bill import Bill, BillRow, Category
from billing.reconcile.cells import ANY_MODEL, SEARCHES, Cells, Finding
from billing.reconcile.requests import Requests
from ledger.instants import DAY, Instant
from router.money import MICROS_PER_UNIT


@dataclass
class BillSide:
    cells: Cells = field(default_factory=Cells)
    requests: Requests = field(default_factory=Requests)
    # Charges that no run could have made, by day, category and label.
    others: dict[tuple[Instant, Category, str | None], Decimal] = field(
        default_factory=lambda: defaultdict(Decimal)
    )
    days: set[Instant] = field(default_factory=set)

    def other_findings(self) -> Iterator[Finding]:
        for (day, category, label), dollars in self.others.items():
            if category != "inference":
                yield Finding(category, dollars * MICROS_PER_UNIT, day, detail=label)


def add_up_bills(bills: Sequence[Bill]) -> BillSide:
    side = BillSide()
    replaced: list[range] = []
    for number, bill in enumerate(reversed(bills)):
        joins = bill.per_request and bill.has_money
        for row in bill.rows():
            if joins and row.request_id and row.category == "inference":
                if side.requests.hold(row, number, bill.rounding_dollars):
                    continue
            elif any(row.start in span for span in replaced):
                continue
            _add(side, row, bill.rounding_dollars)
        start, end = bill.coverage.start, bill.coverage.end
        if start is not None and end is not None:
            replaced.append(range(start, end))
            side.days.update(range(start // DAY * DAY, max(end, start + 1), DAY))
    return side


def _add(side: BillSide, row: BillRow, rounding_dollars: Decimal) -> None:
    day = row.start // DAY * DAY
    side.days.add(day)
    if row.category != "inference":
        side.others[day, row.category, row.label] += row.dollars or 0
    else:
        model = row.model or (SEARCHES if row.unit == "web_search" else ANY_MODEL)
        side.cells.at(day, model).billed.add(row, rounding_dollars)
