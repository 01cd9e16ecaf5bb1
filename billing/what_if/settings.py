"""The operator's settings at each point of the log: as they were, and with the proposal."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from billing.plan_files import PlanFile
from billing.pricing import Pricer
from ledger.events.accounts import Term
from ledger.log import Log
from projections.config import CONFIG, Config, PlanVersion
from projections.plans import Plan


class Settings(NamedTuple):
    real: Config
    proposed: Config
    pricer: Pricer

    def term(self, term: Term) -> Term:
        """Who was on the default plan is on the proposed one."""
        plan, version = term.plan, term.version
        if plan and plan == self.real.default_plan != self.proposed.default_plan:
            plan, version = self.proposed.default_plan, 1
        is_priced = bool(plan and self.proposed.plan_version(plan, version).plan.is_priced)
        return replace(term, plan=plan, version=version, priced=is_priced)


class Timeline:
    """A plan that the proposal leaves as it is today keeps its real versions."""

    def __init__(self, log: Log, head: int, proposal: PlanFile) -> None:
        self._positions, configs = [0], [Config(CONFIG)]
        for position, (_, version, event) in log.placed(CONFIG, head):
            configs.append(config := _copy(configs[-1], head=str(version)))
            config.apply(event)
            self._positions.append(position)
        today = configs[-1]
        default = _default_of(proposal, today)
        changed = {
            name: [
                PlanVersion(name, version + 1, 0, plan)
                for version in range(len(today.plans.get(name, [plan])))
            ]
            for name, plan in proposal.plans.items()
            if name == default != today.default_plan or _differs(plan, today, name)
        }
        self.changed = sorted(changed)
        pricers: dict[str | None, Pricer] = defaultdict(Pricer)
        self._settings = []
        for real in configs:
            proposed = replace(real, plans=real.plans | changed)
            if default != today.default_plan:
                proposed.default_plan = default
            pricer = pricers[real.catalogue.digest if real.catalogue else None]
            self._settings.append(Settings(real, proposed, pricer))

    def at(self, position: int) -> Settings:
        return self._settings[bisect_right(self._positions, position) - 1]


def _copy(config: Config, head: str) -> Config:
    """Deep enough for the next event not to change what a decision reads of the original."""
    return replace(
        config,
        head=head,
        plans={name: list(versions) for name, versions in config.plans.items()},
        migrations={name: list(moves) for name, moves in config.migrations.items()},
        prices=dict(config.prices),
    )


def _default_of(proposal: PlanFile, today: Config) -> str | None:
    named = next((name for name, plan in proposal.plans.items() if plan.default), None)
    is_unset = any(
        n == today.default_plan and p.default is False for n, p in proposal.plans.items()
    )
    return named or (None if is_unset else today.default_plan)


def _differs(plan: Plan, today: Config, name: str) -> bool:
    stored = today.plans[name][-1].plan.model_dump() if name in today.plans else None
    return plan.model_dump(exclude={"default"}) != stored
