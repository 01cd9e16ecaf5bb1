from calendar import monthrange
from datetime import UTC, datetime
from itertools import count

from .state import DAY

SECONDS = {"day": DAY, "week": 7 * DAY}
MONTHS = {"month": 1, "year": 12}


def period_end(anchor, recurring, start):
    """Counted from the anchor, so that the 31st comes back after a short month."""
    step = recurring["interval_count"]
    ends = (_shift(anchor, recurring["interval"], n) for n in count(step, step))
    return next(end for end in ends if end > start)


def _shift(anchor, interval, times):
    if interval in SECONDS:
        return anchor + times * SECONDS[interval]
    moment = datetime.fromtimestamp(anchor, UTC)
    year, month = divmod(moment.year * 12 + moment.month - 1 + times * MONTHS[interval], 12)
    day = min(moment.day, monthrange(year, month + 1)[1])
    return int(moment.replace(year=year, month=month + 1, day=day).timestamp())
