"""Turns the records of a file, or of a report's pages, into bills."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from billing.reconcile.bill import Bill, BillRow, Coverage
from billing.reconcile.readers.filters import Filters
from billing.reconcile.readers.focus import provider_named
from billing.reconcile.readers.layout import Layout, Records
from billing.reconcile.readers.options import ReadOptions
from billing.tables.errors import UnreadableCell, at_line, quoted
from ledger.errors import InvalidRequest
from ledger.instants import DAY, HOUR, NEVER


@dataclass(frozen=True)
class Source:
    name: str
    digest: str
    layout: Layout
    records: Callable[[], Records]


@contextmanager
def naming(file_name: str) -> Iterator[None]:
    """Several files can be read at once, so a fault says whose it is."""
    try:
        yield
    except InvalidRequest as fault:
        raise InvalidRequest(f"{file_name}: {fault}") from fault


def bills_of(source: Source, options: ReadOptions) -> list[Bill]:
    layout = source.layout
    with naming(source.name):
        providers = _providers(source, options)
    bills = []
    for provider in providers:
        coverage = Coverage()
        bills.append(
            Bill(
                format=layout.name,
                provider=provider,
                digest=source.digest,
                has_money=layout.has_money,
                per_request=layout.per_request,
                rounding_dollars=layout.rounding_dollars,
                rows=partial(_rows, source, options, provider, coverage),
                coverage=coverage,
            )
        )
    return bills


def _providers(source: Source, options: ReadOptions) -> list[str | None]:
    layout = source.layout
    filters = Filters(layout, options)
    if layout.provider_of:
        found = set()
        for place, values in source.records():
            try:
                provider = layout.provider_of(values)
            except KeyError as empty:
                raise _empty_cell(place, layout, empty) from None
            if filters.let_through(values):
                found.add(provider)
        filters.check_matched()
        if not found:
            raise InvalidRequest("the file has no rows")
    elif layout.provider:
        found = {layout.provider}
    else:
        return [options.provider and options.provider.lower()]
    if options.provider is None:
        return [*sorted(found)]
    if (wanted := provider_named(options.provider)) not in found:
        raise InvalidRequest(
            f"no row matches --provider {options.provider}; the file has {', '.join(sorted(found))}"
        )
    return [wanted]


def _rows(
    source: Source, options: ReadOptions, provider: str | None, coverage: Coverage
) -> Iterator[BillRow]:
    layout = source.layout
    to_row, provider_of = layout.to_row, layout.provider_of
    filters = Filters(layout, options)
    file_rows, first, last, end, within_days = 0, NEVER, -NEVER, -NEVER, False
    with naming(source.name):
        for place, values in source.records():
            try:
                row = to_row(values)
            except KeyError as empty:
                raise _empty_cell(place, layout, empty) from None
            except UnreadableCell as problem:
                raise _fault(place, str(problem)) from problem
            # An idle day is a row of a table, but no result of a report.
            if row is not None or isinstance(place, int):
                file_rows += 1
            if provider_of and provider_of(values) != provider:
                continue
            start = values["start"]
            if start < first:
                first = start
            if start > last:
                last = start
            if "end" in values:
                end = max(end, values["end"])
            within_days = within_days or start % DAY != 0
            if row is not None and (not filters.wanted or filters.let_through(values)):
                yield row
        filters.check_matched()
    coverage.file_rows = file_rows
    if first != NEVER:
        last_bucket = DAY if not within_days else 1 if layout.per_request else HOUR - last % HOUR
        coverage.start, coverage.end = first, end if end > last else last + last_bucket


def _empty_cell(place: int | str, layout: Layout, empty: KeyError) -> InvalidRequest:
    return _fault(place, f"{quoted(layout.heading_of(empty.args[0]))} is empty")


def _fault(place: int | str, problem: str) -> InvalidRequest:
    if isinstance(place, int):
        return at_line(place, problem)
    return InvalidRequest(f"{place}: {problem}")
