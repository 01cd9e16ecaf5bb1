"""One stream of events, whether the user's machine or the app serves the run."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import httpx

from runtab_client._drivers import Steps, releasing
from runtab_client._errors import RunStopped
from runtab_client._runs import Admission, RunState
from runtab_client._spool.outbox import logger
from runtab_client._wrap.readings import estimate
from runtab_client.types import RunUsage, UsageAnswer


class StatusEvent(TypedDict):
    type: Literal["status"]
    message: str
    tier: str
    runId: str | None
    model: NotRequired[str]


class TextEvent(TypedDict):
    type: Literal["text"]
    text: str


class UsageEvent(TypedDict):
    type: Literal["usage"]
    usage: UsageAnswer | None
    """None if the report waits in the spool."""


class ErrorEvent(TypedDict):
    type: Literal["error"]
    code: str
    message: str


Event: TypeAlias = StatusEvent | TextEvent | UsageEvent | ErrorEvent

# The client takes this one itself, so that a stream that nobody reads is still cleaned up.
_ADMITTED = {"type": "admitted"}


def events_of(
    admission: Admission, ask: Mapping[str, Any], fallback: Callable[[RunState], object]
) -> Steps[None]:
    answer = yield from admission.ask("relay", ask)
    if isinstance(answer, RunState):
        yield from _in_app(answer, ask["prompt"], fallback)
    else:
        yield from releasing(answer, _relayed(answer))


def _relayed(response: httpx.Response) -> Steps[None]:
    yield _ADMITTED
    last, lines = None, (yield lambda io: io.lines(response))
    with suppress(httpx.RequestError, json.JSONDecodeError):
        while (line := (yield lambda io: io.next(lines))) is not None:
            if line.startswith("data:"):
                event = json.loads(line.removeprefix("data:"))
                last = event["type"]
                yield event
        if last == "usage":  # On a broken connection, an error may have been about to follow.
            return
    if last != "error":
        yield _error("interrupted", "The connection to runtab was lost.")


def _in_app(run: RunState, prompt: str, fallback: Callable[[RunState], object]) -> Steps[None]:
    failure, characters = None, 0

    def text_events(texts: object) -> Steps[None]:
        """The run is current only while the fallback works, never while the reader does."""
        nonlocal characters
        while True:
            with run.current():
                text = yield lambda io: io.next(texts)
            if text is None:
                return
            if text:
                characters += len(text)
                yield {"type": "text", "text": text}

    def unreported(has_completed: bool) -> RunUsage | None:
        run.cut_off_streams()
        if run.has_reported or not (characters or has_completed):
            return None
        return {"model": run.model or "unknown", **estimate(len(prompt), characters)}

    try:
        yield _ADMITTED
        yield _status(run)
        with run.current():
            texts = yield lambda io: io.iterator(fallback(run))
        yield from releasing(texts, text_events(texts))
    except RunStopped as stop:
        failure = _error(stop.code, stop.message)
    except Exception:
        logger.exception("The fallback failed")  # Its text is not for the user.
        failure = _error("provider_error", "The provider failed.")
    except BaseException:
        run.report_later(unreported(False), "cancelled")
        raise
    answer = yield from run.report(unreported(not failure), "failed" if failure else "completed")
    usage = (answer or {}).get("run", {}).get("usage")
    if usage or not failure:
        yield {"type": "usage", "usage": usage}
    if failure:
        yield failure


def _status(run: RunState) -> dict[str, Any]:
    answer: Mapping[str, Any] = run.answer or {}
    event = answer.get("event", {"type": "status", "message": "Starting", "tier": "app"})
    model = {"model": run.model} if run.model else {}
    return {**event, "runId": answer.get("id"), **model}


def _error(code: str, message: str) -> dict[str, Any]:
    return {"type": "error", "code": code, "message": message}
