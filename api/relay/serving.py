"""One run on a machine that is connected to this process, from the offer to the finish."""

import asyncio
from functools import partial
from typing import Literal

from msgspec import Struct

from api.relay.links import Inbox, Link
from api.relay.stream import ErrorCode, Stream
from billing.machines.relayed import close_run
from billing.machines.runs import pick_up
from billing.run_answers import RunAnswer, usage_answer
from billing.service import Service
from ledger.committer import Committer
from ledger.errors import AlreadyServed, LedgerUnavailable, NotFound, Unauthorized
from ledger.events.runs import Outcome
from ledger.transaction import Command
from ledger.usage import Usage
from worker.link.messages import Cancel, Declined, Ended, Offered, Output, Ready, Start

# What to leave out when the run is routed again. A machine that is `silent` may be asleep.
Miss = Literal["account", "machine", "silent"]

_STOP_SECONDS = 15  # For a machine to stop its provider and report what was used.


class Order(Struct, frozen=True):
    run: str
    machine: str
    account: str
    model: str
    prompt: str
    pickup_seconds: float
    quiet_seconds: int


class Serving:
    def __init__(
        self, service: Service, committer: Committer, link: Link, order: Order, stream: Stream
    ) -> None:
        self._service, self._submit = service, committer.submit
        self._link, self._order, self._stream = link, order, stream
        self._inbox = Inbox()

    async def serve(self) -> Miss | None:
        """After a miss, nothing has been written to the stream and the prompt has not been sent."""
        link, run, inbox = self._link, self._order.run, self._inbox
        if link.inboxes.setdefault(run, inbox) is not inbox:
            raise AlreadyServed("this run is being relayed for an earlier request", runId=run)
        self._stream.closed.add_done_callback(lambda _: inbox.put_nowait("abandoned"))
        try:
            if isinstance(picked := await self._offer(), str):
                await link.send(Cancel(run))
                return picked
            await link.send(Start(run, self._order.prompt))
            await self._stream.event(**picked["event"], runId=run, model=self._order.model)
            await self._finish(await self._pass_on())
        except BaseException:
            await link.send(Cancel(run))
            raise
        finally:
            del link.inboxes[run]
        return None

    async def _offer(self) -> RunAnswer | Miss:
        link, order = self._link, self._order
        try:
            async with asyncio.timeout(order.pickup_seconds):
                await link.send(Offered(order.run, order.account, order.model))
                reply = await self._inbox.get()
        except TimeoutError:
            return "silent"
        if not isinstance(reply, Ready):
            return "account" if isinstance(reply, Declined) else "machine"
        try:
            picked = await self._submit(
                Command(partial(pick_up, link.caller, order.run, once=True))
            )
        except (NotFound, Unauthorized):  # It was routed elsewhere, or the machine was revoked.
            return "machine"
        return picked["run"]

    async def _pass_on(self) -> ErrorCode | None:
        while True:
            try:
                async with asyncio.timeout(self._order.quiet_seconds):
                    message = await self._inbox.get()
            except TimeoutError:
                return await self._stop("deadline")
            match message:
                case Output():
                    await self._stream.event(type="text", text=message.text)
                case Ended():
                    return message.ending
                case "machine_lost":
                    return "machine_lost"
                case "abandoned":
                    return await self._stop("cancelled")
                case "output_too_large":
                    return await self._stop("output_too_large")

    async def _stop(self, cause: ErrorCode) -> ErrorCode:
        """The run stays open until the machine has stopped, so that its account stays busy."""
        await self._link.send(Cancel(self._order.run))
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                while not isinstance(message := await self._inbox.get(), Ended):
                    if message == "machine_lost":
                        break
        except TimeoutError:
            pass
        return cause

    async def _finish(self, error: ErrorCode | None) -> None:
        outcome: Outcome = (
            "cancelled" if error == "cancelled" else "failed" if error else "completed"
        )
        order = self._order
        try:
            run = await self._submit(Command(partial(close_run, self._service, order.run, outcome)))
        except LedgerUnavailable:
            error = error or "ledger_unavailable"
        else:
            nothing = Usage(order.model, cost_class=run["tier"], cost_micros=0)
            if usage := run.get("usage", None if error else usage_answer(nothing)):
                await self._stream.event(type="usage", usage=usage)
        if error:
            await self._stream.error(error)
