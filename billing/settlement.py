"""Takes the turns and the finish that are reported on a run, each of them once."""

from functools import partial
from typing import Annotated, NotRequired, cast

from msgspec.structs import replace
from pydantic import Field
from typing_extensions import TypedDict

from billing.accounts import account_at
from billing.idempotency import Keyed, once
from billing.payers import Payer, payer_of_run
from billing.pricing import as_reported
from billing.run_answers import RunEnvelope, run_answer
from billing.run_history import run_events, run_state
from billing.run_usage import RunUsage
from billing.service import Service
from billing.settling import settle_finish, settle_turn
from ledger.errors import IdempotencyConflict, RunEnded
from ledger.events.runs import (
    Outcome,
    RunFinished,
    StopReason,
    TurnRecorded,
)
from ledger.transaction import Transaction
from ledger.usage import Usage
from projections.account import Account
from projections.fields import Model
from projections.models import is_same_model
from projections.runs import RunState, fold_run, no_such_run, run_id

MAX_TURN = 100_000


class ReportTurn(Model):
    turn: Annotated[int, Field(strict=True, ge=0, le=MAX_TURN)]
    """Any number that no other turn of the run has."""
    usage: RunUsage
    """This turn's own usage, not a running total."""


class FinishRun(Model):
    usage: RunUsage | None = None
    """Usage not yet sent as a turn."""
    outcome: Outcome = "completed"


TurnAnswer = TypedDict(
    "TurnAnswer", {"continue": bool, "reason": NotRequired[StopReason], "spentMicros": int}
)


def report_turn(
    service: Service, stream: str, number: int, body: ReportTurn, key: Keyed | None, tx: Transaction
) -> TurnAnswer:
    payer, state = run_to_settle(tx, stream, number)
    return once(tx, payer.user.stream, key, partial(record_turn, tx, service, payer, state, body))


def finish_run(
    service: Service, stream: str, number: int, body: FinishRun, key: Keyed | None, tx: Transaction
) -> RunEnvelope:
    payer, state = run_to_settle(tx, stream, number)
    return once(tx, payer.user.stream, key, partial(record_finish, tx, service, payer, state, body))


def run_to_settle(
    tx: Transaction, stream: str, number: int, machine: str | None = None
) -> tuple[Payer, RunState]:
    """A machine learns nothing of a run that is not routed to it."""
    account = account_at(tx, stream)
    state = run_state(tx, account, number)
    if machine and state.offer.machine != machine:
        raise no_such_run()
    if state.status in ("refused", "recorded"):
        raise RunEnded(
            f"this run was {state.status}, not admitted, so it takes no turn or finish; "
            "report other usage to /v1/usage",
            runId=run_id(stream, number),
        )
    return payer_of_run(tx, account, state.run), state


def record_turn(
    tx: Transaction,
    service: Service,
    payer: Payer,
    state: RunState,
    body: ReportTurn,
    *,
    by_machine: bool = False,
) -> TurnAnswer:
    run = replace(state.run, by_machine=True) if by_machine else state.run
    usage = _as_routed(state, body.usage)
    if version := state.turns.get(body.turn):
        event = cast(TurnRecorded, tx.event(payer.account.stream, version))
        if as_reported(event.usage) != usage:
            raise IdempotencyConflict(f"turn {body.turn} was recorded with other usage")
        return _turn_answer(event)

    usage = service.pricer.priced(tx, usage, tx.now)
    return _turn_answer(settle_turn(tx, service, payer, state, run, body.turn, usage))


def _as_routed(state: RunState, reported: RunUsage) -> Usage:
    """Usage of the model that the handback named has that model's kind."""
    usage, offer = reported.to_usage(state.run.tier), state.offer
    lacks_kind = offer.kind and usage.cost_class == "app" and usage.kind is None
    if lacks_kind and offer.model and is_same_model(usage.model, offer.model):
        return replace(usage, kind=offer.kind)
    return usage


def _turn_answer(event: TurnRecorded) -> TurnAnswer:
    if event.stop:
        return {"continue": False, "reason": event.stop, "spentMicros": event.spent_micros}
    return {"continue": True, "spentMicros": event.spent_micros}


def record_finish(
    tx: Transaction,
    service: Service,
    payer: Payer,
    state: RunState,
    body: FinishRun,
    *,
    by_machine: bool = False,
) -> RunEnvelope:
    run, account = replace(state.run, by_machine=True) if by_machine else state.run, payer.account
    usage = _as_routed(state, body.usage) if body.usage else None
    if state.status != "open":
        return _finish_again(tx, account, run.number, usage, body.outcome)
    if usage:
        usage = service.pricer.priced(tx, usage, tx.now)
    settle_finish(tx, service, payer, state, run, usage, body.outcome)
    return {"run": run_answer(account.stream, state, tx.now)}


def _finish_again(
    tx: Transaction, account: Account, number: int, usage: Usage | None, outcome: Outcome
) -> RunEnvelope:
    events = run_events(tx, account, number)
    while not isinstance(finish := events[-1].event, RunFinished):
        events.pop()
    if (as_reported(finish.usage), finish.outcome) != (usage, outcome):
        raise IdempotencyConflict(
            "this run was finished with other content; report further usage as a turn"
        )
    return {"run": run_answer(account.stream, fold_run(events), finish.at)}
