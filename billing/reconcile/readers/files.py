"""Tells what each file is from its content."""

import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from billing.reconcile.bill import Bill
from billing.reconcile.readers.exports import open_export
from billing.reconcile.readers.options import ReadOptions
from billing.reconcile.readers.pages import read_page
from billing.reconcile.readers.reports import join_pages
from billing.reconcile.readers.source import bills_of, naming
from billing.tables.files import OnProgress, open_bytes, read_opening
from billing.tables.workbook import is_workbook
from ledger.errors import InvalidRequest

_OPENING_CHARACTERS = 4096
_JSON_OPENING = re.compile(r'\{|\[\s*[]{"]')  # A table's title may start with a bracket.
_BLOCK_BYTES = 2**20


def open_bills(paths: Sequence[Path], options: ReadOptions, on_progress: OnProgress) -> list[Bill]:
    """`on_progress` gets the position in all the files together, as a bill's rows are read.

    A fault in a row, or a filter that matches none, may be raised only then.
    """
    if options.amount_unit and not options.columns:
        raise InvalidRequest("--amount-unit goes with --column; a known format has its own unit")
    sources, pages, bytes_before = [], [], 0
    encoding = options.conventions.encoding
    for digest, path in {_digest(path): path for path in paths}.items():
        with naming(path.name):
            if _is_json(path, encoding):
                pages.append(read_page(path, digest, encoding))
            else:
                sources.append(
                    open_export(path, digest, options, _after(bytes_before, on_progress))
                )
        bytes_before += path.stat().st_size
    return [bill for source in (*sources, *join_pages(pages)) for bill in bills_of(source, options)]


def _digest(path: Path) -> str:
    digest = sha256()
    with open_bytes(path) as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def _is_json(path: Path, encoding: str) -> bool:
    if is_workbook(path):
        return False
    opening = read_opening(path, encoding, _OPENING_CHARACTERS).lstrip()
    if not opening:
        raise InvalidRequest("the file is empty")
    return bool(_JSON_OPENING.match(opening))


def _after(bytes_before: int, on_progress: OnProgress) -> OnProgress:
    return lambda position: on_progress(bytes_before + position)
