"""Money is a whole number of micros: millionths of a currency's unit."""

from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import TypeAlias

Micros: TypeAlias = int

MICROS_PER_UNIT = 1_000_000
MAX_AMOUNT = 2**53  # The last integer that every JSON reader keeps exact.


def round_half_up(amount: Decimal) -> int:
    return int(amount.to_integral_value(ROUND_HALF_UP))


def divide_half_up(numerator: int, denominator: int) -> int:
    """Halves round away from zero, so a reversal mirrors what it reverses."""
    magnitude = (2 * abs(numerator) + denominator) // (2 * denominator)
    return magnitude if numerator >= 0 else -magnitude


def format_money(micros: Micros, currency: str = "usd") -> str:
    """At least two decimals, and as many more as the amount has."""
    units, fraction = divmod(abs(micros), MICROS_PER_UNIT)
    digits = f"{units:,}.{f'{fraction:06}'.rstrip('0'):0<2}"
    sign = "-" if micros < 0 else ""
    return f"{sign}${digits}" if currency == "usd" else f"{sign}{digits} {currency.upper()}"


_WHOLE_UNIT_CURRENCIES = frozenset(
    "bif clp djf gnf isk jpy kmf krw mga pyg rwf ugx vnd vuv xaf xof xpf".split()  # noqa: SIM905
)
_THREE_DECIMAL_CURRENCIES = frozenset({"bhd", "jod", "kwd", "omr", "tnd"})


def minor_unit(currency: str) -> Micros:
    """The smallest amount that can be charged."""
    if currency in _WHOLE_UNIT_CURRENCIES:
        return MICROS_PER_UNIT
    return 1_000 if currency in _THREE_DECIMAL_CURRENCIES else 10_000


def round_to_minor_unit(micros: Fraction, currency: str) -> Micros:
    unit = minor_unit(currency)
    return divide_half_up(micros.numerator, micros.denominator * unit) * unit
