"""Writes a turn or a finish. Usage counts in full, whatever the limits: the money was spent."""

from typing import cast

from msgspec.structs import replace

from billing.payers import Payer
from billing.service import Service
from ledger.events.runs import (
    NO_HOLD,
    Ask,
    Hold,
    Outcome,
    Run,
    RunFinished,
    StopReason,
    TurnRecorded,
)
from ledger.instants import SECOND
from ledger.transaction import Transaction
from ledger.usage import Usage
from projections.account import Account
from projections.entries import entries_of, run_entry
from projections.runs import RunState, claim_prefix
from projections.standing import Standing
from projections.verdict import MIN_HOLD_MICROS, Room
from router.money import Micros


def settle_turn(
    tx: Transaction,
    service: Service,
    payer: Payer,
    state: RunState,
    run: Run,
    turn: int,
    usage: Usage,
) -> TurnRecorded:
    account = payer.account
    event = TurnRecorded(
        tx.now,
        run,
        usage,
        not state.usages,
        _pinned(state, usage),
        turn=turn,
        spent_micros=state.spent_micros + usage.total_micros,
        stop="run_ended",
    )
    standing = payer.standing(tx, run.started_at)
    _settle_budget(tx, service, state, usage)
    if state.status_at(tx.now) == "open":
        stop, hold = _go_on(tx, service, account, standing, state, event)
        expires_at = state.expires_at if state.whole_job else tx.now + state.hold_seconds * SECOND
        event = replace(event, stop=stop, hold=hold, expires_at=expires_at)
        service.guards.note(tx, run, held=hold.micros)
    payer.record(tx, standing, event, f"{claim_prefix(account.stream, run)}t{turn}")
    return event


def settle_finish(
    tx: Transaction,
    service: Service,
    payer: Payer,
    state: RunState,
    run: Run,
    usage: Usage | None,
    outcome: Outcome,
) -> None:
    account = payer.account
    event = RunFinished(tx.now, run, usage, not state.usages, _pinned(state, usage), (), outcome)
    _settle_budget(tx, service, state, usage)
    claim, version = f"{claim_prefix(account.stream, run)}end", account.version + 1
    payer.record(tx, payer.standing(tx, run.started_at), event, claim)
    if state.status == "open":  # It had expired, so the account no longer follows it.
        state.apply(version, event)


def _pinned(state: RunState, usage: Usage | None) -> Micros:
    return (state.first_hold.micros or MIN_HOLD_MICROS) if usage and usage.unpriced else 0


def _settle_budget(tx: Transaction, service: Service, state: RunState, usage: Usage | None) -> None:
    held = state.hold.micros if state.expires_at > tx.now else 0
    service.guards.note(tx, state.run, usage, held=-held)


def _go_on(
    tx: Transaction,
    service: Service,
    account: Account,
    standing: Standing,
    state: RunState,
    turn: TurnRecorded,
) -> tuple[StopReason | None, Hold]:
    """The check of a new run, with this turn counted, and the run's own hold and place left out."""
    run, usage = state.run, cast(Usage, turn.usage)
    if state.max_cost_micros is not None:
        ceiling = max(state.max_cost_micros, 1)
        if turn.spent_micros + state.pinned_micros + turn.pinned_micros >= ceiling:
            return "max_cost_reached" if turn.spent_micros >= ceiling else "unpriced", NO_HOLD
    if "app" in (run.tier, usage.cost_class) and (guard := service.guards.closure(tx, 0)):
        return guard.code, NO_HOLD
    counted_as = (
        run.model if turn.run.by_machine else next(iter(state.usages.values()), usage).model
    )
    pending = [*entries_of(turn), run_entry(run, counted_as, -1)]
    released = [*account.lapsed(tx.now), state]
    ask = Ask(state.hold_seconds, model=usage.model, tags=run.tags)
    for cost_class in dict.fromkeys((usage.cost_class, run.tier)):
        room = Room(account, standing, run.started_at, cost_class, ask, released, pending)
        if room.closure and not standing.plan.observe_only:
            return room.closure.code, NO_HOLD
    micros = max(state.first_hold.micros - turn.spent_micros * state.whole_job, 0)
    return None, room.cut(micros, state.first_hold.tokens)
