import json
import sqlite3
from contextlib import closing
from pathlib import Path

from ledger.chain import EVENT_TYPES
from tests.ledger.fixtures.figures import EXPORT, FIGURES, NOW, figures
from tests.support.nodes import Clock, node
from tests.support.processes import runtab, runtab_json


def test_fixture_has_every_topic():
    topics = {json.loads(line).get("topic") for line in EXPORT.read_bytes().splitlines()}
    assert topics - {None} == set(EVENT_TYPES), "extend tests/ledger/fixtures/generate.py"


def test_fixture_gives_its_figures_and_exports_as_it_came(db):
    expected = json.loads(FIGURES.read_bytes())
    restored = runtab_json("restore", EXPORT, "--db", db)
    assert runtab("export", "-", "--db", db).stdout == EXPORT.read_text(encoding="utf-8")
    with node(db, Clock(NOW)) as api:
        assert {"figures": figures(api), **restored} == expected


def test_ledger_of_a_newer_release_is_refused_untouched(sqlite_path, tmp_path):
    runtab("restore", EXPORT, "--db", sqlite_path)
    with closing(sqlite3.connect(sqlite_path)) as connection:
        connection.executescript("UPDATE runtab_format SET version = version + 1")
    before = Path(sqlite_path).read_bytes()
    for command in (
        ["serve", "--port", 0],
        ["verify"],
        ["rebuild"],
        ["keys", "create"],
        ["export", tmp_path / "backup"],
        ["restore", EXPORT],
    ):
        assert "newer runtab" in runtab(*command, "--db", sqlite_path, status=2).stderr
        assert Path(sqlite_path).read_bytes() == before
