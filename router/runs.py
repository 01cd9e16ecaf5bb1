"""Picks whose compute serves a run."""

from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from router.classes import DEFAULT_ORDER, CostClass

Verdict = Literal["chosen", "outranked", "closed", "not_in_route"]


class Runtime(Struct, frozen=True, gc=False):
    """Compute of the user's own."""

    id: str
    cost_class: CostClass


class Candidate(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    cost_class: CostClass
    verdict: Verdict
    runtime: str | None = None  # None is the app itself.


Decision = tuple[Candidate, ...]

APP_ALONE: Decision = (Candidate("app", "chosen"),)


def narrow(
    order: tuple[CostClass, ...], allowed: Collection[CostClass] | None
) -> tuple[CostClass, ...]:
    """A request may leave classes out of the plan's order, but neither add nor reorder them."""
    return order if allowed is None else tuple(each for each in order if each in allowed)


@lru_cache(maxsize=1024)
def route(
    order: tuple[CostClass, ...], runtimes: tuple[Runtime, ...], closed: tuple[CostClass, ...]
) -> Decision:
    """Every candidate with its verdict: the winner if there is one, then the rest by rank."""
    ranks = (*order, *DEFAULT_ORDER)
    offers: list[tuple[CostClass, str | None]] = [(each.cost_class, each.id) for each in runtimes]
    offers.append(("app", None))
    offers.sort(key=lambda offer: (ranks.index(offer[0]), offer[1] or ""))

    decision: list[Candidate] = []
    for cost_class, runtime in offers:
        if cost_class not in order:
            decision.append(Candidate(cost_class, "not_in_route", runtime))
        elif cost_class in closed:
            decision.append(Candidate(cost_class, "closed", runtime))
        elif winner(decision):
            decision.append(Candidate(cost_class, "outranked", runtime))
        else:
            decision.insert(0, Candidate(cost_class, "chosen", runtime))
    # The usual decision is this very object, which an event then leaves out as its default.
    return APP_ALONE if tuple(decision) == APP_ALONE else tuple(decision)


def winner(decision: Decision | list[Candidate]) -> Candidate | None:
    return decision[0] if decision and decision[0].verdict == "chosen" else None
