"""The check before a run: one decision, one event."""

from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from billing.accounts import account_at, open_account
from billing.idempotency import key_reused
from billing.offers import Offers, offers_for
from billing.payers import Payer, payer_at
from billing.reasons import candidate_reason, closure_reason
from billing.run_answers import RunAnswer, run_answer
from billing.run_history import run_state
from billing.service import Service
from billing.subscriptions import preview_payer, start_on_default_plan
from ledger.errors import RunEnded
from ledger.events.base import Recorded
from ledger.events.runs import Ask, Closure, ClosureCode, Run, RunAdmitted, RunRefused
from ledger.instants import NEVER, SECOND, Instant, rfc3339
from ledger.transaction import Transaction
from projections.config import config_of
from projections.runs import RunState, run_id
from projections.standing import Standing
from projections.verdict import Room
from router.classes import CostClass
from router.runs import narrow, route, winner


class Refusal(TypedDict):
    code: Literal[ClosureCode, "no_route", "serve_in_app"]
    message: str
    runId: NotRequired[str]
    plan: NotRequired[str | None]
    allowance: NotRequired[str]
    meter: NotRequired[str]
    limit: NotRequired[int]
    used: NotRequired[int]
    held: NotRequired[int]
    creditsMicros: NotRequired[int]
    resetsAt: NotRequired[str]
    retryAfterSeconds: NotRequired[int]
    offers: NotRequired[Offers]
    openClasses: NotRequired[list[CostClass]]


class StartAnswer(TypedDict):
    error: NotRequired[Refusal]
    run: NotRequired[RunAnswer]


class CheckAnswer(TypedDict):
    allowed: bool
    tier: NotRequired[CostClass]
    runtime: NotRequired[str]
    error: NotRequired[Refusal]


_HANDBACK: Refusal = {
    "code": "serve_in_app",
    "message": "The run is admitted. Serve it with the app's own key, then finish it.",
}


def start_run(
    service: Service, name: str, ask: Ask, key: str | None, tx: Transaction
) -> StartAnswer:
    user = open_account(tx, name)
    claim = key and user.stream + key
    if claim and (earlier := tx.claimed(claim)):
        return _replay(tx, earlier, ask)
    return admit(tx, service, payer_at(tx, user, tx.now), ask, claim)


def admit(
    tx: Transaction, service: Service, payer: Payer, ask: Ask, claim: str | None
) -> StartAnswer:
    """Records the run with its hold, or its refusal."""
    account = payer.account
    start_on_default_plan(tx, account, tx.now)
    standing, event, refusal = _judge(tx, service, payer, ask)
    if refusal:
        refusal["runId"] = run_id(account.stream, event.run.number)
        tx.append(account, event)  # It claims nothing, so the key works after an upgrade.
        payer.follow_up(tx, standing, _deciding_closure(event.closures))
        return {"error": refusal}
    assert isinstance(event, RunAdmitted)
    service.guards.note(tx, event.run, held=event.hold.micros)
    payer.record(tx, standing, event, claim)
    return _admitted(account.stream, account.runs[event.run.number], tx.now)


def check_run(service: Service, name: str, ask: Ask, tx: Transaction) -> CheckAnswer:
    """The same verdict, with no hold and no run."""
    _, event, refusal = _judge(tx, service, preview_payer(tx, name), ask)
    if refusal:
        return {"allowed": False, "error": refusal}
    answer: CheckAnswer = {"allowed": True, "tier": event.run.tier}
    if runtime := event.decision[0].runtime:
        answer["runtime"] = runtime
    return answer


def _judge(
    tx: Transaction, service: Service, payer: Payer, ask: Ask
) -> tuple[Standing, RunAdmitted | RunRefused, Refusal | None]:
    standing = payer.standing(tx, tx.now)
    guard = service.guards.closure(tx, ask.estimate_micros or 0)
    event = decide(payer, standing, ask, tx.now, guard)
    if isinstance(event, RunRefused):
        return standing, event, _refusal(tx, payer, standing, event, guard)
    return standing, event, None


def decide(
    payer: Payer, standing: Standing, ask: Ask, now: Instant, guard: Closure | None
) -> RunAdmitted | RunRefused:
    """`guard` is the operator's own reason to close `app`, which no plan can override."""
    account, plan = payer.account, standing.plan
    order = narrow(plan.route.classes, ask.classes)
    lapsed = account.lapsed(now)
    offered = {"app", *[runtime.cost_class for runtime in ask.runtimes]}
    rooms = {c: Room(account, standing, now, c, ask, lapsed) for c in order if c in offered}
    guards = (guard,) if guard and "app" in rooms else ()
    closures = guards + tuple([room.closure for room in rooms.values() if room.closure])
    observed = None
    if plan.observe_only:
        if all(room.closure for room in rooms.values()):
            observed = _deciding_closure(closures[len(guards) :])
        closures = guards
    decision = route(order, ask.runtimes, tuple([each.cost_class for each in closures]))

    chosen = winner(decision)
    tier = chosen.cost_class if chosen else closures[0].cost_class if closures else "app"
    on_credit = chosen is not None and rooms[tier].credit > 0
    number, version = account.version + 1, standing.plan_version
    run = Run(number, now, tier, standing.plan_id, payer.member_id, ask.model, ask.tags, on_credit)
    if chosen is None:
        return RunRefused(now, run, ask, order, decision, closures, version)
    ceiling = plan.route.max_cost_micros
    if ask.max_cost_micros is not None and (ceiling is None or ask.max_cost_micros < ceiling):
        ceiling = ask.max_cost_micros
    hold = rooms[tier].first_hold(ask, plan.default_estimate_micros if ceiling is None else ceiling)
    return RunAdmitted(
        now, run, ask, order, decision, closures, version, hold, ceiling, (), observed
    )


def _admitted(account: str, state: RunState, now: Instant) -> StartAnswer:
    run = run_answer(account, state, now)
    return {"error": _HANDBACK, "run": run} if state.run.tier == "app" else {"run": run}


def _replay(tx: Transaction, earlier: Recorded, ask: Ask) -> StartAnswer:
    stream, number, event = earlier
    if not isinstance(event, RunAdmitted) or event.ask != ask:
        raise key_reused()
    status = run_state(tx, account_at(tx, stream), number).status_at(tx.now)
    if status != "open":
        raise RunEnded(
            f"the run of this Idempotency-Key has ended ({status}); a new run needs a new key",
            runId=run_id(stream, number),
        )
    return _admitted(stream, cast(RunState, RunState.begin(event)), event.at)


def _deciding_closure(closures: tuple[Closure, ...]) -> Closure | None:
    """That of the class which opens again first. For `app`, the operator's guard comes first."""
    by_class = {each.cost_class: each for each in reversed(closures)}
    return min(by_class.values(), key=lambda each: each.resets_at or NEVER, default=None)


def _refusal(
    tx: Transaction, payer: Payer, standing: Standing, event: RunRefused, guard: Closure | None
) -> Refusal:
    account, now = payer.account, event.at
    if (closure := _deciding_closure(event.closures)) is None:
        reasons = dict.fromkeys(candidate_reason(event, each) for each in event.decision)
        return {"code": "no_route", "message": f"Nothing can serve this run: {'; '.join(reasons)}."}
    lapsed = account.lapsed(now)
    refusal: Refusal = {
        "code": closure.code,
        "message": f"The class {closure.cost_class} is closed: {closure_reason(closure)}.",
        "plan": standing.plan_id,
        "openClasses": [
            each
            for each in standing.plan.route.classes
            if not (guard and each == "app")
            and not Room(account, standing, now, each, event.ask, lapsed).closure
        ],
    }
    if closure.allowance and closure.meter:
        refusal["allowance"], refusal["meter"] = closure.allowance, closure.meter
        refusal["limit"] = closure.limit or 0
        refusal["used"], refusal["held"] = closure.used or 0, closure.held or 0
    if config_of(tx).stripe and closure.code in ("limit_reached", "no_plan"):
        refusal["offers"] = offers_for(config_of(tx), account, standing, closure.allowance)
    if account.wallet.grants:
        refusal["creditsMicros"] = account.wallet.balance(now)
    if closure.resets_at:
        refusal["resetsAt"] = rfc3339(closure.resets_at)
        if closure.capped or max(closure.needed or 0, 1) <= (closure.limit or 0):  # Waiting helps.
            refusal["retryAfterSeconds"] = -((now - closure.resets_at) // SECOND)
    elif closure.held and (closure.used or 0) < (closure.limit or 0):
        refusal["retryAfterSeconds"] = 1  # An open run may finish at any moment.
    return refusal
