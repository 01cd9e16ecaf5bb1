"""Turns and finishes. Usage is recorded in full, whatever the limits: the money was spent."""

from typing import Annotated, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

from billing.accounts import account_at
from billing.idempotency import Keyed, once
from billing.pricing import Pricer, as_reported
from billing.run_answers import RunEnvelope, run_answer
from billing.run_history import run_events, run_state
from billing.run_usage import RunUsage
from ledger.errors import IdempotencyConflict, RunEnded
from ledger.events.runs import NO_HOLD, Hold, Outcome, RunFinished, StopReason, TurnRecorded
from ledger.instants import SECOND
from ledger.transaction import Transaction
from ledger.usage import Usage
from projections.account import Account
from projections.fields import Model
from projections.runs import RunState, claim_prefix, fold_run, run_id
from projections.tallies import Entry, Tally, usage_entries
from projections.verdict import MIN_HOLD_MICROS, Room
from router.money import Micros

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


def turn_claim(number: int, turn: int) -> str:
    return f"{claim_prefix(number)}t{turn}"


def report_turn(
    pricer: Pricer, stream: str, number: int, body: ReportTurn, key: Keyed | None, tx: Transaction
) -> TurnAnswer:
    account, state = _admitted_run(tx, stream, number)
    scope = state.run.member or stream
    return once(tx, scope, key, lambda: _report_turn(tx, pricer, account, state, body))


def finish_run(
    pricer: Pricer, stream: str, number: int, body: FinishRun, key: Keyed | None, tx: Transaction
) -> RunEnvelope:
    account, state = _admitted_run(tx, stream, number)
    scope = state.run.member or stream
    return once(tx, scope, key, lambda: _finish_run(tx, pricer, account, state, body))


def _admitted_run(tx: Transaction, stream: str, number: int) -> tuple[Account, RunState]:
    account = account_at(tx, stream)
    state = run_state(tx, account, number)
    if state.status in ("refused", "recorded"):
        raise RunEnded(
            f"this run was {state.status}, not admitted, so it takes no turn or finish; "
            "report other usage to /v1/usage",
            runId=run_id(stream, number),
        )
    return account, state


def _report_turn(
    tx: Transaction, pricer: Pricer, account: Account, state: RunState, body: ReportTurn
) -> TurnAnswer:
    run = state.run
    usage = body.usage.to_usage(run.tier)
    claim = account.stream + turn_claim(run.number, body.turn)
    if earlier := tx.claimed(claim):
        event = cast(TurnRecorded, earlier.event)
        if as_reported(event.usage) != usage:
            raise IdempotencyConflict(f"turn {body.turn} was recorded with other usage")
        return _turn_answer(event)

    usage = pricer.priced(tx, usage, tx.now)
    pinned = _pinned(state, usage)
    is_open = state.status_at(tx.now) == "open"
    stop, hold = _go_on(tx, account, state, usage, pinned) if is_open else ("run_ended", NO_HOLD)
    event = TurnRecorded(
        tx.now,
        run,
        usage,
        not state.usages,
        pinned,
        turn=body.turn,
        spent_micros=state.spent_micros + usage.total_micros,
        hold=hold,
        expires_at=tx.now + state.hold_seconds * SECOND if is_open else None,
        stop=stop,
    )
    tx.append(account, event, claim)
    return _turn_answer(event)


def _pinned(state: RunState, usage: Usage | None) -> Micros:
    return (state.first_hold.micros or MIN_HOLD_MICROS) if usage and usage.unpriced else 0


def _go_on(
    tx: Transaction, account: Account, state: RunState, usage: Usage, pinned: Micros
) -> tuple[StopReason | None, Hold]:
    """The check of a new run, with this turn counted and the run's own hold left out."""
    run = state.run
    if state.max_cost_micros is not None:
        spent, ceiling = state.spent_micros + usage.total_micros, max(state.max_cost_micros, 1)
        if spent + state.pinned_micros + pinned >= ceiling:
            return "max_cost_reached" if spent >= ceiling else "unpriced", NO_HOLD
    standing = account.standing(tx, run.started_at)
    pending = [Tally(tally.gauge, tally.start, tally.end) for _, tally in standing.allowances]
    for entry in usage_entries(run, tx.now, usage, pinned_micros=pinned):
        for tally in pending:
            tally.count(entry)
    for tally in pending:
        tally.count(Entry(run, run.started_at, run.tier, (-1, 0, 0, 0)))
    released = [*account.lapsed(tx.now), state]
    for cost_class in (usage.cost_class, run.tier):
        room = Room(standing, cost_class, released, pending=pending)
        if room.closure:
            return room.closure.code, NO_HOLD
    return None, room.cut(state.first_hold.micros, state.first_hold.tokens)


def _turn_answer(event: TurnRecorded) -> TurnAnswer:
    if event.stop:
        return {"continue": False, "reason": event.stop, "spentMicros": event.spent_micros}
    return {"continue": True, "spentMicros": event.spent_micros}


def _finish_run(
    tx: Transaction, pricer: Pricer, account: Account, state: RunState, body: FinishRun
) -> RunEnvelope:
    run = state.run
    usage = body.usage.to_usage(run.tier) if body.usage else None
    if state.status != "open":
        return _finish_again(tx, account, run.number, usage, body.outcome)
    if usage:
        usage = pricer.priced(tx, usage, tx.now)
    event = RunFinished(tx.now, run, usage, not state.usages, _pinned(state, usage), body.outcome)
    tx.append(account, event, f"{account.stream}{claim_prefix(run.number)}end")
    if state.status == "open":  # It had expired, so the account no longer follows it.
        state.apply(account.version, event)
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
