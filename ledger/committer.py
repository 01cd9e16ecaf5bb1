"""Group commit for a server: requests queue while the commit before them is under way."""

import asyncio
from collections.abc import Awaitable
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from ledger.errors import LedgerUnavailable
from ledger.transaction import Command
from ledger.writer import Writer

Answer = TypeVar("Answer")

MAX_GROUP = 512
MAX_WAITING = 4096

_Waiting = tuple[Command[object], asyncio.Future[Any]]


class Committer:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Waiting | None] = SimpleQueue()
        self._thread = Thread(target=self._commit_forever, name="committer", daemon=True)
        self._thread.start()

    def submit(self, command: Command[Answer]) -> Awaitable[Answer]:
        if self._queue.qsize() >= MAX_WAITING:
            raise LedgerUnavailable("too many requests are waiting for the ledger")
        future: asyncio.Future[Answer] = self._loop.create_future()
        self._queue.put((command, future))
        return future

    def run(self, command: Command[Answer]) -> Answer:
        """For threads other than the event loop's."""

        async def answer() -> Answer:
            return await self.submit(command)

        return asyncio.run_coroutine_threadsafe(answer(), self._loop).result()

    async def close(self) -> None:
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join)

    def _commit_forever(self) -> None:
        while first := self._queue.get():
            group = [first]
            for _ in range(min(self._queue.qsize(), MAX_GROUP - 1)):
                if waiting := self._queue.get():
                    group.append(waiting)
                else:
                    self._queue.put(None)
            outcomes = self._writer.commit([command for command, _ in group])
            self._loop.call_soon_threadsafe(_answer, group, outcomes)


def _answer(group: list[_Waiting], outcomes: list[object]) -> None:
    for (_, future), outcome in zip(group, outcomes, strict=True):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
