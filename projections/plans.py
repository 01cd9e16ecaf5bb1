"""What an operator can say in a plan."""

from collections import Counter
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from projections.fields import Count, Model, Slug
from projections.tallies import METERS, Gauge, Meter
from router.classes import DEFAULT_ORDER, ClassSpelling, CostClass, class_of

MAX_ALLOWANCES = 50

Per = Literal["period", "day", "week", "month", "lifetime"]


def classes_of(spellings: tuple[ClassSpelling, ...]) -> tuple[CostClass, ...]:
    return tuple(dict.fromkeys(map(class_of, spellings)))


Classes = Annotated[
    tuple[ClassSpelling, ...], Field(min_length=1, max_length=16), AfterValidator(classes_of)
]


class Allowance(Model):
    id: Slug
    meter: Meter
    limit: Count
    """0 allows none."""
    per: Per
    """`period` runs monthly from the user's start date. The others follow their calendar."""
    classes: Classes = ("app",)

    @cached_property
    def gauge(self) -> Gauge:
        return Gauge(METERS.index(self.meter), classes_of(self.classes))


class Route(Model):
    order: Classes | None = None
    """The classes that may serve, best first."""
    max_cost_micros: Count | None = None
    """A run is told to stop once its turns have cost this much."""

    @cached_property
    def classes(self) -> tuple[CostClass, ...]:
        return classes_of(self.order) if self.order else DEFAULT_ORDER


class PlanPrice(Model):
    amount_micros: Count
    currency: Annotated[str, Field(pattern="^[a-z]{3}$")] = "usd"
    interval: Literal["month", "year"] = "month"


class Plan(Model):
    allowances: Annotated[tuple[Allowance, ...], Field(max_length=MAX_ALLOWANCES)]
    price: PlanPrice | None = None
    route: Route = Route()
    default_estimate_micros: Count | None = None
    """The hold of a run that has neither an estimate nor a ceiling."""

    @field_validator("allowances")
    @classmethod
    def _ids_differ(cls, allowances: tuple[Allowance, ...]) -> tuple[Allowance, ...]:
        counts = Counter(allowance.id for allowance in allowances)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"more than one allowance has the id {', '.join(repeated)}")
        return allowances
