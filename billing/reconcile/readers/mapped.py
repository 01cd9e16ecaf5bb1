"""Any other table, read through the operator's own mapping of its columns."""

from functools import partial

from billing.reconcile.bill import BillRow
from billing.reconcile.readers.layout import Layout, Values, in_dollars, unit_named
from billing.reconcile.readers.options import AmountUnit, ReadOptions
from billing.tables import Column, heading_key
from billing.tables.errors import UnreadableCell, quoted
from ledger.errors import InvalidRequest


def mapped_layout(options: ReadOptions) -> Layout:
    headings, unit = options.columns, options.amount_unit
    columns = {
        "date": Column("start", "instant"),
        "amount": Column("amount", "dollars" if unit == "dollars" else "dollar_parts"),
        "model": Column("model", "name"),
        "unit": Column("unit"),
        "tokens": Column("tokens", "count"),
        "request": Column("request"),
        "currency": Column("currency", "currency"),
    }
    if unknown := [field for field in headings if field not in columns]:
        raise InvalidRequest(f"--column has no field {unknown[0]}; it has {', '.join(columns)}")
    for field in ("date", "amount", *(["unit"] if "tokens" in headings else [])):
        if field not in headings:
            raise InvalidRequest(f"the mapping also needs --column {field}=HEADING")
    if len(set(map(heading_key, headings.values()))) < len(headings):
        raise InvalidRequest("--column gives one heading to two fields")
    if unit is None:
        raise InvalidRequest("say what the amounts are with --amount-unit dollars, cents or micros")
    return Layout(
        "mapped-table",
        None,
        marks=tuple(headings.values()),
        columns={heading: columns[field] for field, heading in headings.items()},
        to_row=partial(_row, unit),
        per_request="request" in headings,
    )


def _row(amount_unit: AmountUnit, values: Values) -> BillRow:
    row = BillRow(
        values["start"],
        in_dollars(values["amount"], amount_unit),
        model=values.get("model"),
        request_id=values.get("request"),
    )
    if "unit" in values:
        row.unit = unit_named(values["unit"])
        if row.unit is None:
            raise UnreadableCell(
                f"has the unit {quoted(values['unit'])}, which is not input, output, cache_read, "
                "cache_write, cache_write_1h or web_search; rename it, or leave out --column unit"
            )
        if "tokens" in values:
            row.counts = {row.unit: values["tokens"]}
    return row
