"""Whether a plan leaves a class open to a run, and what the run then holds."""

from collections.abc import Sequence

from ledger.events.runs import NO_HOLD, Ask, Closure, Hold
from ledger.instants import NEVER
from projections.account import Standing
from projections.runs import RunState
from projections.tallies import COST, TOKENS, Tally
from router.classes import METERED, CostClass
from router.money import Micros

SHARE_OF_LIMIT = 20  # An unestimated run holds a twentieth, so twenty can go in parallel.
MIN_HOLD_MICROS = 10_000
MAX_HOLD_MICROS = 1_000_000
MAX_HOLD_TOKENS = 100_000


def held_now(tally: Tally, released: Sequence[RunState]) -> int:
    if not released:
        return tally.held
    return tally.held - sum(tally.share(state.run, state.hold) for state in released)


class Room:
    """What the allowances that cover a class leave for one run.

    `released` are runs whose holds no longer count. `pending` is what the asking run has used
    beyond the tallies, by tally.
    """

    __slots__ = ("closure", "cost_class", "left", "limits")

    def __init__(
        self,
        standing: Standing,
        cost_class: CostClass,
        released: Sequence[RunState],
        needed: Sequence[int] = (0, 0, 0, 0),
        pending: Sequence[Tally] | None = None,
    ) -> None:
        self.cost_class = cost_class
        self.closure: Closure | None = None
        self.left = [NEVER] * 4
        self.limits = [NEVER] * 4
        if standing.plan is None and cost_class == "app":
            self.closure = Closure(cost_class, "no_plan")
        for place, (allowance, tally) in enumerate(standing.allowances):
            if cost_class not in tally.gauge.classes:
                continue
            meter, limit = tally.gauge.meter, allowance.limit
            used, held = tally.used, held_now(tally, released)
            if pending:
                used += pending[place].used
                held += pending[place].held
            left = limit - used - held
            if left < self.left[meter]:
                self.left[meter] = left
            if limit < self.limits[meter]:
                self.limits[meter] = limit
            if left <= 0 or left < needed[meter]:
                resets_at = None if tally.end == NEVER else tally.end
                self._close(
                    Closure(
                        cost_class,
                        "limit_reached",
                        allowance.id,
                        allowance.meter,
                        limit,
                        used,
                        held,
                        needed[meter] or None,
                        resets_at,
                    )
                )

    def _close(self, closure: Closure) -> None:
        """Of several spent allowances, the last to reset says when to come back."""
        if not self.closure or (closure.resets_at or NEVER) > (self.closure.resets_at or NEVER):
            self.closure = closure

    def first_hold(self, ask: Ask, fallback_micros: Micros | None) -> Hold:
        micros, tokens = ask.estimate_micros, ask.estimate_tokens
        cost_limit, token_limit = self.limits[COST], self.limits[TOKENS]
        if self.cost_class not in METERED or (cost_limit == NEVER and self.cost_class != "app"):
            micros = 0
        elif micros is None and (micros := fallback_micros) is None:
            share = min(max(cost_limit // SHARE_OF_LIMIT, MIN_HOLD_MICROS), MAX_HOLD_MICROS)
            micros = 0 if cost_limit == NEVER else share
        if token_limit == NEVER:
            tokens = 0
        elif tokens is None:
            tokens = min(max(token_limit // SHARE_OF_LIMIT, 1), MAX_HOLD_TOKENS)
        return self.cut(micros, tokens)

    def cut(self, micros: Micros, tokens: int) -> Hold:
        if not (micros or tokens):
            return NO_HOLD
        return Hold(min(micros, self.left[COST]), min(tokens, self.left[TOKENS]))


def needs(ask: Ask, cost_class: CostClass) -> tuple[int, int, int, int]:
    micros = ask.estimate_micros if cost_class in METERED else 0
    return (0, micros or 0, ask.estimate_tokens or 0, 0)
