"""The check before a run: one decision, one event."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired, cast

from pydantic import Field, field_validator
from typing_extensions import TypedDict

from billing.accounts import account_at, open_account, start_on_default_plan
from billing.idempotency import key_reused
from billing.reasons import candidate_reason, closure_reason
from billing.run_answers import RunAnswer, run_answer
from billing.run_history import run_state
from ledger.errors import RunEnded
from ledger.events.base import Recorded
from ledger.events.runs import Ask, Closure, ClosureCode, Run, RunAdmitted, RunRefused
from ledger.instants import rfc3339
from ledger.transaction import Transaction
from projections.account import Account, Standing
from projections.fields import Count, Model, Tags, Text
from projections.plans import Plan, Route
from projections.runs import RunState, run_id
from projections.verdict import Room, needs
from router.classes import ClassSpelling, CostClass, class_of
from router.runs import Runtime, narrow, route, winner

MAX_HOLD_SECONDS = 7 * 24 * 3600
MAX_RUNTIMES = 100

_NO_PLAN = Plan(allowances=())


class OwnRuntime(Model):
    id: Text
    cost_class: ClassSpelling = Field(alias="class")

    @field_validator("cost_class")
    @classmethod
    def _is_the_users(cls, spelling: ClassSpelling) -> ClassSpelling:
        if class_of(spelling) == "app":
            raise ValueError(f"{spelling} is the app's compute, and runtimes are the user's own")
        return spelling


class StartRun(Model):
    user: Text
    estimate_micros: Count | None = None
    """The run is refused unless this fits, and holds this much while it is open."""
    estimate_tokens: Count | None = None
    hold_seconds: Annotated[int, Field(strict=True, ge=1, le=MAX_HOLD_SECONDS)] = 900
    """How long the run stays open without a turn or a finish."""
    model: Text | None = None
    provider: Text | None = None
    tags: Tags | None = None
    route: Route | None = None
    """Narrows the plan's route: a class left out is not used, and the lower ceiling wins."""
    runtimes: Annotated[tuple[OwnRuntime, ...], Field(max_length=MAX_RUNTIMES)] = ()
    """The user's own compute that the app knows of."""

    @field_validator("runtimes")
    @classmethod
    def _ids_differ(cls, runtimes: tuple[OwnRuntime, ...]) -> tuple[OwnRuntime, ...]:
        if len({runtime.id for runtime in runtimes}) < len(runtimes):
            raise ValueError("two runtimes have the same id")
        return runtimes

    def to_ask(self) -> Ask:
        narrowed = self.route
        return Ask(
            self.hold_seconds,
            self.estimate_micros,
            self.estimate_tokens,
            self.model,
            self.provider,
            self.tags or None,
            narrowed.classes if narrowed and narrowed.order else None,
            narrowed.max_cost_micros if narrowed else None,
            tuple([Runtime(each.id, class_of(each.cost_class)) for each in self.runtimes]),
        )


class Refusal(TypedDict):
    code: Literal[ClosureCode, "no_route", "serve_in_app"]
    message: str
    runId: NotRequired[str]
    allowance: NotRequired[str]
    meter: NotRequired[str]
    limit: NotRequired[int]
    used: NotRequired[int]
    held: NotRequired[int]
    resetsAt: NotRequired[str]
    openClasses: NotRequired[list[CostClass]]


class StartAnswer(TypedDict):
    error: NotRequired[Refusal]
    run: NotRequired[RunAnswer]


_HANDBACK: Refusal = {
    "code": "serve_in_app",
    "message": "The run is admitted. Serve it with the app's own key, then finish it.",
}


def start_run(name: str, ask: Ask, key: str | None, tx: Transaction) -> StartAnswer:
    account = open_account(tx, name)
    claim = key and account.stream + key
    if claim and (earlier := tx.claimed(claim)):
        return _replay(tx, earlier, ask)
    start_on_default_plan(tx, account, tx.now)
    standing = account.standing(tx, tx.now)
    lapsed = account.lapsed(tx.now)
    event = decide(tx, account, standing, lapsed, ask)
    if isinstance(event, RunRefused):
        refusal = _refusal(account, standing, lapsed, event)
        tx.append(account, event)  # It claims nothing, so the key works after an upgrade.
        return {"error": refusal}
    tx.append(account, event, claim)
    return _admitted(account.stream, account.runs[event.run.number], tx.now)


def decide(
    tx: Transaction, account: Account, standing: Standing, lapsed: Sequence[RunState], ask: Ask
) -> RunAdmitted | RunRefused:
    plan_id, plan_version, _, plan = standing.plan or (None, None, 0, _NO_PLAN)
    order = narrow(plan.route.classes, ask.classes)
    offered = {"app", *(runtime.cost_class for runtime in ask.runtimes)}
    rooms: dict[CostClass, Room] = {}
    closures: tuple[Closure, ...] = ()
    for cost_class in order:
        if cost_class in offered:
            room = rooms[cost_class] = Room(standing, cost_class, lapsed, needs(ask, cost_class))
            if room.closure:
                closures += (room.closure,)
    decision = route(order, ask.runtimes, tuple([each.cost_class for each in closures]))

    chosen = winner(decision)
    tier = chosen.cost_class if chosen else closures[0].cost_class if closures else "app"
    run = Run(account.version + 1, tx.now, tier, plan_id, None, ask.model, ask.tags)
    if chosen is None:
        return RunRefused(tx.now, run, ask, order, decision, closures, plan_version)
    ceiling = plan.route.max_cost_micros
    if ask.max_cost_micros is not None and (ceiling is None or ask.max_cost_micros < ceiling):
        ceiling = ask.max_cost_micros
    fallback = plan.default_estimate_micros if ceiling is None else ceiling
    hold = rooms[tier].first_hold(ask, fallback)
    return RunAdmitted(tx.now, run, ask, order, decision, closures, plan_version, hold, ceiling)


def _admitted(account: str, state: RunState, now: int) -> StartAnswer:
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


def _refusal(
    account: Account, standing: Standing, lapsed: Sequence[RunState], event: RunRefused
) -> Refusal:
    refused = run_id(account.stream, event.run.number)
    if not event.closures:
        reasons = dict.fromkeys(candidate_reason(event, each) for each in event.decision)
        message = f"Nothing can serve this run: {'; '.join(reasons)}."
        return {"code": "no_route", "message": message, "runId": refused}
    closure = min(event.closures, key=lambda each: each.resets_at or float("inf"))
    order = (standing.plan.plan if standing.plan else _NO_PLAN).route.classes
    refusal: Refusal = {
        "code": closure.code,
        "message": f"The plan closes {closure.cost_class}: {closure_reason(closure)}.",
        "runId": refused,
        "openClasses": [
            each
            for each in order
            if not Room(standing, each, lapsed, needs(event.ask, each)).closure
        ],
    }
    if closure.allowance and closure.meter:
        refusal["allowance"], refusal["meter"] = closure.allowance, closure.meter
        refusal["limit"] = closure.limit or 0
        refusal["used"], refusal["held"] = closure.used or 0, closure.held or 0
    if closure.resets_at:
        refusal["resetsAt"] = rfc3339(closure.resets_at)
    return refusal
