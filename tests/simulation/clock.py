"""Simulated time, in microseconds."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MAX_SKEW = 2 * SECOND  # Between any two nodes.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_START = 20_847 * DAY  # 29 January 2027, so that a week and a month soon end.


def moment(instant):
    return _EPOCH + timedelta(microseconds=instant)


class Clock:
    def __init__(self, random):
        self.now = _START
        self._random = random

    @property
    def is_near_midnight(self):
        return self.now % DAY >= DAY - MAX_SKEW

    def skewed(self):
        skew = self._random.randrange(MAX_SKEW)
        return lambda: self.now + skew

    def advance(self):
        luck = self._random.random()
        if self.is_near_midnight:  # It lingers, as only here do nodes disagree about the day.
            self.now += self._random.randrange(SECOND // 5)
        elif luck < 0.008:
            self.now = (self.now // DAY + 1) * DAY - MAX_SKEW
        else:
            longest = 3 * HOUR if luck < 0.015 else 3 * MINUTE if luck < 0.2 else SECOND // 2
            self.now += self._random.randrange(longest)
