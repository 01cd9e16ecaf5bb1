"""A request to start a run."""

from typing import Annotated

from pydantic import Field, field_validator

from ledger.events.runs import Ask
from projections.fields import Count, Model, Tags, Text
from projections.plans import Route
from router.classes import ClassSpelling, class_of
from router.runs import Runtime

MAX_HOLD_SECONDS = 7 * 24 * 3600
MAX_RUNTIMES = 100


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
    hold_seconds: Annotated[int, Field(strict=True, ge=1, le=MAX_HOLD_SECONDS)] = Ask().hold_seconds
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
