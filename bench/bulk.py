"""A million records, against PostgreSQL's own COPY of the same rows into an indexed table."""

import json
from functools import partial
from itertools import islice

import psutil
import psycopg

from bench.harness import peak_memory, report, runtab_server, timed
from bench.history import records, write_records
from tests.support.client import ok
from tests.support.processes import runtab

RECORDS = 1_000_000
TABLE = """
CREATE TABLE usage (member text, id text, at timestamptz, model text, class text, cost bigint,
    input bigint, output bigint, PRIMARY KEY (member, id));
CREATE INDEX ON usage (at)
"""


def copy_seconds(cluster):
    cells = ([r["user"], r["id"], r["occurredAt"], *r["usage"].values()] for r in records(RECORDS))
    rows = "".join("\t".join(map(str, row)) + "\n" for row in cells).encode()
    with psycopg.connect(cluster.new_database(), autocommit=True) as connection:
        connection.execute(TABLE)

        def copy():
            with connection.cursor().copy("COPY usage FROM STDIN") as stream:
                stream.write(rows)

        return timed(copy)


def bulk(cluster, folder):
    copy = copy_seconds(cluster)

    def measure(name, work, process):
        with peak_memory(process, itself=process.pid != psutil.Process().pid) as peak:
            seconds = timed(work)
        detail = f"{seconds:.1f} against {copy:.1f} s, in {peak():.0f} MiB"
        report(f"{name}, a million records, against COPY", copy / seconds, detail, at_least=1 / 8)
        return peak()

    db = cluster.new_database()
    with runtab_server(db) as server:
        stream = records(RECORDS)
        bodies = [
            json.dumps({"records": list(islice(stream, 10_000))}) for _ in range(RECORDS // 10_000)
        ]

        def post():
            for body in bodies:
                ok(server.api.post("/v1/usage", content=body))
            assert server.api.spend("")[0]["runs"] == RECORDS

        measure("POST /v1/usage", post, server.process)

    def prepared(count):
        db = cluster.new_database()
        with runtab_server(db):  # Leaves the plan behind.
            return db, partial(runtab, "import", write_records(folder / "in", count), "--db", db)

    this_process = psutil.Process()
    _, import_a_tenth = prepared(RECORDS // 10)
    with peak_memory(this_process, itself=False) as small_peak:
        import_a_tenth()
    db, import_all = prepared(RECORDS)
    growth = measure("import", import_all, this_process) / small_peak()
    report("  its memory against a tenth of the records", growth, "", at_most=1.5)
    measure("rebuild", partial(runtab, "rebuild", "--db", db), this_process)


BENCHMARKS = [bulk]
