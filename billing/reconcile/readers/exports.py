"""Bills that come as a table: CSV or .xlsx."""

from dataclasses import replace
from datetime import UTC
from functools import partial
from pathlib import Path

from billing.reconcile.readers import anthropic, focus, openai, openrouter
from billing.reconcile.readers.layout import Layout
from billing.reconcile.readers.mapped import mapped_layout
from billing.reconcile.readers.options import ReadOptions
from billing.reconcile.readers.source import Source
from billing.tables import Table, heading_key, open_table
from billing.tables.errors import NoHeader, at_line, quoted
from billing.tables.files import OnProgress
from ledger.errors import InvalidRequest

_LAYOUTS = (
    anthropic.CONSOLE_COST,
    anthropic.CONSOLE_USAGE,
    openai.DASHBOARD_COST,
    openai.DASHBOARD_USAGE,
    openrouter.ACTIVITY,
    focus.FOCUS,
)
_UNKNOWN_FORMAT = (
    "not a known format of bill; name its columns with --column FIELD=HEADING, "
    "for date and amount at least, and give --amount-unit and --provider"
)


def open_export(path: Path, digest: str, options: ReadOptions, on_progress: OnProgress) -> Source:
    mapped = mapped_layout(options) if options.columns else None
    layouts = (mapped,) if mapped else _LAYOUTS
    conventions = replace(options.conventions, time_zone=options.conventions.time_zone or UTC)
    try:
        table = open_table(
            path, conventions, lambda heading: any(each.column_for(heading) for each in layouts)
        )
    except NoHeader as error:
        if mapped:
            headings = ", ".join(map(quoted, mapped.marks))
            raise InvalidRequest(f"no row has the headings {headings}; check --column") from error
        raise InvalidRequest(_UNKNOWN_FORMAT) from error
    layout = _checked(mapped, table) if mapped else _recognised(table)
    return Source(
        path.name, digest, layout, partial(table.read, layout.column_for, (), on_progress)
    )


def _recognised(table: Table) -> Layout:
    keys = set(map(heading_key, filter(None, table.header.headings)))
    if keys == set(map(heading_key, openai.BUCKET_HEADINGS)):  # An export of idle days alone.
        return openai.DASHBOARD_COST
    for layout in _LAYOUTS:
        if layout.is_marked_by(keys):
            return layout
    raise at_line(table.header.line, _UNKNOWN_FORMAT)


def _checked(mapped: Layout, table: Table) -> Layout:
    headings = list(filter(None, table.header.headings))
    for wanted in mapped.marks:
        if heading_key(wanted) not in map(heading_key, headings):
            raise at_line(
                table.header.line,
                f"--column names {quoted(wanted)}, but the file has {', '.join(headings)}",
            )
    return mapped
