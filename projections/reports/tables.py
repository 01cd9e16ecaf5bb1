"""The derived tables. A new shape takes a new `FOLLOWER` name, and is folded again from the log."""

from msgspec import Struct

from ledger.instants import MINUTE, Instant
from ledger.storage.base import Session, run_all

FOLLOWER = "reports.1"
RUNS = "runtab_runs"
TOTALS = "runtab_totals"
ANCHOR = "runtab_anchor"

SLOT = 15 * MINUTE  # Every time zone's day starts on a quarter of an hour.

DIMENSIONS = ("class", "kind", "plan", "provider", "model", "apart")
MEASURES = (
    "runs",
    "cost_micros",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "web_searches",
    "unpriced",
)


class Part(Struct, gc=False):
    """A row of `runtab_runs`. Part 0 is a run with its first usage; each later call adds a part."""

    member: str
    at: Instant
    account: str
    run: int
    version: int  # Of the event that reported the usage; 0 for the run's own row.
    call: int  # 0, or the number of an advisor.
    status: str | None = None
    expires_at: Instant = 0
    tier: str | None = None
    reported: int = 0
    tags: str | None = None
    response_id: str | None = None
    # DIMENSIONS. Empty text stands for none, so that they can be a primary key.
    cost_class: str = ""
    kind: str = ""
    plan: str = ""
    provider: str = ""
    model: str = ""
    apart: str = ""  # Set on a row so large that SQL could overflow adding it to others.
    # MEASURES
    runs: int = 0
    cost_micros: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    web_searches: int = 0
    unpriced: int = 0


DIMENSION_VALUES = slice(-len(MEASURES) - len(DIMENSIONS), -len(MEASURES))
MEASURE_VALUES = slice(-len(MEASURES), None)

UNREPORTED = "tier = 'app' AND reported = 0 AND status IN ('open', 'completed')"


def recreate(session: Session) -> None:
    text = session.text_type
    dimensions = ", ".join(f"{name} {text} NOT NULL" for name in DIMENSIONS)
    measures = ", ".join(f"{name} bigint NOT NULL" for name in MEASURES)
    session.untrack(FOLLOWER)
    run_all(session, (f"DROP TABLE IF EXISTS {table}" for table in (RUNS, TOTALS, ANCHOR)))
    run_all(
        session,
        [
            f"CREATE TABLE {RUNS} (member {text}, at bigint, account {text}, run bigint,"
            f" version bigint, call integer, status {text}, expires_at bigint, tier {text},"
            f" reported integer, tags {text}, response_id {text}, {dimensions}, {measures},"
            " PRIMARY KEY (member, at, account, run, version, call))",
            f"CREATE INDEX runtab_runs_by_time ON {RUNS} (at)",
            f"CREATE INDEX runtab_runs_unpriced ON {RUNS} (at) WHERE unpriced > 0",
            f"CREATE INDEX runtab_runs_unreported ON {RUNS} (at) WHERE {UNREPORTED}",
            f"CREATE TABLE {TOTALS} (at bigint, {dimensions}, {measures},"
            f" PRIMARY KEY (at, {', '.join(DIMENSIONS)}))",
            f"CREATE TABLE {ANCHOR} (follower {text}, hash {text})",
            f"INSERT INTO {ANCHOR} VALUES ('{FOLLOWER}', '')",
        ],
    )
