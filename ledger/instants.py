"""An instant is a whole number of microseconds since 1970, UTC."""

import time
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import TypeAlias

Instant: TypeAlias = int

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = 2**62

CLOCK_TOLERANCE = 5 * MINUTE  # How far another machine's clock may run ahead of this one.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now() -> Instant:
    return time.time_ns() // 1000


def from_datetime(moment: datetime) -> Instant:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: Instant, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + instant * _MICROSECOND).astimezone(zone)


@lru_cache(maxsize=256)  # The requests of one group share their instants.
def rfc3339(instant: Instant) -> str:
    return to_datetime(instant).isoformat().replace("+00:00", "Z")


def in_words(instant: Instant) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"
