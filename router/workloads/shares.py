"""Shares are whole millionths, so that every platform gives the same digits."""

from decimal import Context, Decimal
from functools import lru_cache

ONE = 1_000_000

_CONTEXT = Context(prec=40, rounding="ROUND_HALF_EVEN", Emin=-999_999, Emax=999_999, traps=[])


def from_decimal(value: Decimal) -> int:
    return int(value.scaleb(6, _CONTEXT))


def to_decimal(millionths: int) -> Decimal:
    return Decimal(millionths).scaleb(-6, _CONTEXT)


def share(part: int, whole: int) -> int:
    """Kept from 0 to 1. Nothing of nothing is all of it."""
    return ONE if part >= whole else 0 if part <= 0 else part * ONE // whole


def divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def chance_of_none(expected_events: int) -> int:
    """e to the power of minus `expected_events`, drawn straight between each hundredth."""
    hundredths, rest = divmod(min(expected_events, 15 * ONE), 10_000)
    high, low = _decay(hundredths), _decay(hundredths + 1)
    return high - (high - low) * rest // 10_000


@lru_cache(maxsize=2048)
def _decay(hundredths: int) -> int:
    return from_decimal(Decimal(-hundredths).scaleb(-2, _CONTEXT).exp(_CONTEXT))
