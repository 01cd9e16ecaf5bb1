"""Whose compute serves a run, and so who pays for it."""

from typing import Literal, get_args

CostClass = Literal["user-hardware", "user-subscription", "user-key", "app"]
Kind = Literal["open-weights", "frontier"]
ClassSpelling = Literal[CostClass, "user-api-key", Kind]

DEFAULT_ORDER: tuple[CostClass, ...] = get_args(CostClass)
METERED: frozenset[CostClass] = frozenset({"user-key", "app"})

SPELLINGS: dict[ClassSpelling, tuple[CostClass, Kind | None]] = {
    **{cost_class: (cost_class, None) for cost_class in DEFAULT_ORDER},
    "user-api-key": ("user-key", None),
    "open-weights": ("app", "open-weights"),
    "frontier": ("app", "frontier"),
}


def class_of(spelling: ClassSpelling) -> CostClass:
    return SPELLINGS[spelling][0]
