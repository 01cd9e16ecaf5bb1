"""A decision in plain words."""

from ledger.events.runs import Closure, RunDecided
from ledger.instants import rfc3339
from router.money import format_money
from router.runs import Candidate

_UNITS = {
    "runs": "runs",
    "tokens": "tokens",
    "webSearches": "web searches",
    "concurrentRuns": "runs at once",
}


def amount(meter: str | None, quantity: int | None, *, unit: bool = False) -> str:
    if meter == "costMicros":
        return format_money(quantity or 0)
    return f"{quantity or 0:,} {_UNITS[meter]}" if unit and meter else f"{quantity or 0:,}"


def closure_reason(closure: Closure) -> str:
    if closure.code == "no_plan":
        return "the user has no plan, and there is no default plan"
    if closure.code == "payment_required":
        return "the subscription is unpaid or paused"
    if closure.code == "app_paused":
        return "the operator has paused the app's compute"
    if closure.code == "budget_reached":  # Its figures are no user's business.
        return "the operator's budget for the app's compute is spent"
    meter = closure.meter
    if meter == "concurrentRuns":
        limit = amount(meter, closure.limit, unit=True)
        return f"the allowance '{closure.allowance}' allows {limit}, and {closure.held} are open"
    reason = (
        f"the allowance '{closure.allowance}' has {amount(meter, closure.used)} of "
        f"{amount(meter, closure.limit, unit=True)} used"
    )
    if closure.capped:
        reason += ", with its overage at its cap,"
    if closure.held:
        reason += f" and {amount(meter, closure.held)} held by runs that are open or await a price"
    reason = reason.removesuffix(",")
    if closure.needed:
        reason += f", and this run needs {amount(meter, closure.needed)}"
    if closure.resets_at:
        reason += f"; it resets at {rfc3339(closure.resets_at)}"
    return reason


def candidate_reason(event: RunDecided, candidate: Candidate) -> str:
    cost_class, best = candidate.cost_class, event.decision[0]
    match candidate.verdict:
        case "chosen":
            return f"{cost_class} is the first class in the order that is on offer and open"
        case "outranked" if best.cost_class == cost_class:
            return f"{best.runtime} is of the same class and comes first by id"
        case "outranked":
            return f"{best.cost_class} comes before {cost_class} in the order"
        case "closed":
            return next(closure_reason(c) for c in event.closures if c.cost_class == cost_class)
        case "not_in_route":
            by_request = event.ask.classes is not None and cost_class not in event.ask.classes
            return f"the {'request' if by_request else 'plan'}'s route leaves out {cost_class}"
