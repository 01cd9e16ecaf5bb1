"""Work on the ledger as a whole."""

from functools import partial

from typing_extensions import TypedDict

from billing.importing import Stages
from billing.service import Service
from ledger.transaction import Transaction
from projections.config import CONFIG

_STREAMS_PER_GROUP = 200


class RebuildAnswer(TypedDict):
    events: int


def rebuild(service: Service, stages: Stages) -> RebuildAnswer:
    """Drops all that is derived, and folds the log again."""
    service.reports.reset()
    events = service.reports.catch_up(stages("Folding reports"))

    on_progress, done, last = stages("Folding accounts"), 0, ""
    with service.log() as log:
        while streams := log.streams(last, _STREAMS_PER_GROUP):
            last = streams[-1]
            done += service.run(partial(_refold, [each for each in streams if each != CONFIG]))
            on_progress(min(done, events), events)
    on_progress(events, events)
    return {"events": events}


def _refold(streams: list[str], tx: Transaction) -> int:
    tx.load_states(streams, afresh=True)
    for stream in streams:
        tx.snapshot(tx.state(stream))
    return sum(tx.state(stream).version for stream in streams)
