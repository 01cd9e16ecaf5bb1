"""One account's events, asked of the use cases again under the proposed plans."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from billing.admission import judge, record_decision
from billing.corrections import record_amendment
from billing.payers import Payer
from billing.records import Record, record_for
from billing.rerouting import route_again
from billing.service import Service
from billing.settling import settle_finish, settle_turn
from billing.subscriptions import start_on_default_plan
from billing.what_if.settings import Settings
from billing.what_if.shadow import ShadowTransaction
from ledger.events.accounts import DetailsSet, LimitsSet, Subscribed
from ledger.events.base import Event
from ledger.events.money import CreditGranted, CreditRevoked
from ledger.events.runs import (
    Charge,
    Run,
    RunDecided,
    RunFinished,
    TurnRecorded,
    UsageAmended,
    UsageRecorded,
    UsageReported,
    charges_of,
)
from ledger.events.stripe import StripeArrearsSeen, StripeSubscriptionSeen
from ledger.usage import Usage
from projections.account import Account
from projections.runs import RunState
from router.classes import METERED
from router.offers import Offer
from router.runs import winner

_AS_THEY_WERE = (DetailsSet, LimitsSet, StripeArrearsSeen, StripeSubscriptionSeen)


@dataclass(slots=True)
class Pair:
    """A real run, and what becomes of it under the proposal. A refused run has no offer."""

    real: Run
    real_offer: Offer | None = None
    decision: RunDecided | None = None  # None on a record.
    state: RunState | None = None
    versions: dict[int, int] = field(default_factory=dict)  # Of its reports, by the real ones.
    charges: list[Charge] = field(default_factory=list)
    is_stopped: bool = False  # It is told to stop where the real one went on,
    is_cut_short: bool = False  # and so some of its usage never happens.
    is_unpriced: bool = False

    @property
    def offer(self) -> Offer | None:
        return winner(self.decision.decision) if self.decision else None


class AccountReplay:
    def __init__(self, service: Service, tx: ShadowTransaction) -> None:
        self.pairs: dict[int, Pair] = {}
        self._service, self._tx = service, tx
        self._grants: dict[int, int] = {}

    def take(
        self, version: int, event: Event, settings: Settings, member: Callable[[str], Account]
    ) -> None:
        tx, account = self._tx, self._tx.account
        tx.now, tx.config = event.at, settings.proposed
        if isinstance(event, RunDecided | UsageReported | UsageAmended):
            run, before = event.run, len(tx.history)
            if (pair := self.pairs.get(run.number)) is None:
                pair = self.pairs[run.number] = Pair(run)
            self._take_run(
                pair, Payer(member(run.member) if run.member else account, account), version, event
            )
            for written in tx.history[before:]:
                pair.charges += charges_of(written)
        elif isinstance(event, Subscribed):
            tx.append(account, replace(event, term=settings.term(event.term)))
        elif isinstance(event, CreditGranted):
            tx.append(account, event)
            self._grants[version] = account.version
        elif isinstance(event, CreditRevoked):
            tx.append(account, replace(event, grant=self._grants[event.grant]))
        elif isinstance(event, _AS_THEY_WERE):
            tx.append(account, event)
        if account.version >= account.snapshot_due:
            account.compact(tx)

    def _take_run(self, pair: Pair, payer: Payer, version: int, event: Event) -> None:
        tx, service = self._tx, self._service
        if isinstance(event, RunDecided):
            self._decide(pair, payer, event, is_first=version == event.run.number)
        elif isinstance(event, UsageRecorded) and event.usage:
            record = Record("", event.record_id, event.occurred_at, event.usage, event.run.tags, "")
            recorded = record_for(tx, service, payer, record, event.usage, not event.run.history)
            pair.state, pair.versions[version] = RunState.begin(recorded), recorded.run.number
        elif pair.state and isinstance(event, TurnRecorded | RunFinished):
            self._report(pair, pair.state, payer, version, event)
        elif pair.state and isinstance(event, UsageAmended):
            self._amend(pair, pair.state, payer, event)

    def _decide(self, pair: Pair, payer: Payer, real: RunDecided, *, is_first: bool) -> None:
        tx, service, account = self._tx, self._service, payer.account
        pair.real_offer = winner(real.decision)
        own = tuple([each.offer for each in real.decision if each.offer.cost_class != "app"])
        if is_first:
            start_on_default_plan(tx, account, tx.now)
            standing = payer.standing(tx, tx.now)
            decided = judge(tx, service, payer, standing, real.ask, own)
            if pair.real_offer is None:  # It counts in limits, but what it would earn is unknown.
                decided = replace(decided, run=replace(decided.run, history=True))
            record_decision(tx, service, payer, standing, decided, None)
        elif (
            (state := pair.state) and state.run.tier != "app" and state.status_at(tx.now) == "open"
        ):
            decided = route_again(tx, service, payer, state, real.ask, own, None)
            standing = payer.standing(tx, state.run.started_at)
            record_decision(tx, service, payer, standing, decided, None, pair.charges)
        else:
            return
        pair.decision, pair.state = decided, account.runs.get(decided.run.number)
        if pair.state and pair.real_offer is None:  # Nothing is known of it, so it holds nothing.
            settle_finish(tx, service, payer, pair.state, pair.state.run, None, "completed")

    def _report(
        self,
        pair: Pair,
        state: RunState,
        payer: Payer,
        version: int,
        real: TurnRecorded | RunFinished,
    ) -> None:
        tx, service, account = self._tx, self._service, payer.account
        run, usage = self._as_reported(state, real.run), self._as_served(pair, real.usage)
        if usage and pair.is_stopped:
            usage, pair.is_cut_short = None, True
        if usage:
            pair.versions[version] = account.version + 1
        if isinstance(real, RunFinished):
            settle_finish(tx, service, payer, state, run, usage, real.outcome)
        elif usage:
            turn = settle_turn(tx, service, payer, state, run, real.turn, usage)
            pair.is_stopped = bool(turn.stop and not real.stop)
            self._follow(state, pair.versions[version], turn)

    def _amend(self, pair: Pair, state: RunState, payer: Payer, real: UsageAmended) -> None:
        version = pair.versions.get(real.version, 0) if real.before else state.run.number
        if not version:  # The usage that it mends never happens.
            return
        before, after = state.usages.get(version), self._as_served(pair, real.after)
        report, released = self._tx.history[version - 1], 0
        if isinstance(report, UsageReported) and before and before.unpriced:
            released = 0 if after and after.unpriced else report.pinned_micros
        run = self._as_reported(state, real.run)
        event = replace(
            real, run=run, version=version, before=before, after=after, released_micros=released
        )
        record_amendment(self._tx, payer, event, pair.charges)
        self._follow(state, version, event)

    def _follow(self, state: RunState, version: int, event: Event) -> None:
        """The account keeps up only the runs that are open."""
        if self._tx.account.runs.get(state.run.number) is not state:
            state.apply(version, event)

    def _as_reported(self, state: RunState, real: Run) -> Run:
        is_machines = real.by_machine and state.run.tier != "app"
        return replace(state.run, by_machine=True) if is_machines else state.run

    def _as_served(self, pair: Pair, usage: Usage | None) -> Usage | None:
        """The same tokens, on whatever the proposal routes the run to."""
        was, now = pair.real_offer, pair.offer
        if not (usage and was and now) or usage.cost_class != was.cost_class:
            return usage
        if now.cost_class == was.cost_class and now.model in (None, was.model):
            return usage
        moved = replace(usage, cost_class=now.cost_class, kind=now.kind, advisors=())
        if now.cost_class not in METERED:
            return replace(moved, cost_micros=0)
        cost = usage.total_micros if was.cost_class in METERED else usage.saved_micros
        if now.cost_class == "app" and now.model and usage.tokens:
            moved = replace(moved, model=now.model, provider=now.provider, cost_micros=None)
            cost = self._service.pricer.priced(self._tx, moved, self._tx.now).cost_micros or 0
        pair.is_unpriced |= not cost
        return replace(moved, cost_micros=cost)
