"""The two clients."""

import asyncio
import os
import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Self, TypeAlias, TypeVar, Unpack

from runtab_client._api import Api
from runtab_client._drivers import AsyncDriver, Steps, SyncDriver, driven
from runtab_client._relay import Event, events_of
from runtab_client._runs import Admission, OpenRun
from runtab_client._server import Server
from runtab_client._spool.outbox import Outbox
from runtab_client._spool.sender import Sender
from runtab_client._spool.stores import DiskStore, Store
from runtab_client._wrap.hooks import WrapOptions, Wrapper
from runtab_client.types import RunOptions, StreamOptions

Run: TypeAlias = OpenRun[SyncDriver]
AsyncRun: TypeAlias = OpenRun[AsyncDriver]
Provider = TypeVar("Provider")


class _Client(Api):
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 5,
        fail_open: bool = False,
        spool: str | Path | Store | None = None,
        spool_limit: int = 100_000,
    ) -> None:
        url = url or os.environ.get("RUNTAB_URL") or "http://127.0.0.1:8402"
        key = key or os.environ.get("RUNTAB_API_KEY", "")
        self._server = Server(url, key.strip(), timeout)
        if spool is None:
            spool = os.environ.get("RUNTAB_SPOOL_DIR") or "~/.runtab/spool"
        if isinstance(spool, str | Path):
            spool = DiskStore(Path(spool), self._server.url)
        self._sender = Sender(Outbox(self._server, spool, spool_limit))
        self._admission = Admission(self._sender, fail_open)
        self._async_driver = AsyncDriver()
        self._sender.start()
        # Wrapped clients hold the admission, and may outlive this object.
        weakref.finalize(self._admission, self._sender.retire)

    def wrap(self, client: Provider, user: str, **options: Unpack[WrapOptions]) -> Provider:
        """A copy of an OpenAI or Anthropic client that checks and meters `user`'s calls."""
        if not isinstance(user, str):
            raise TypeError(
                f"wrap takes the user's id as a string, not {type(user).__name__}. "
                "A client wrapped for a run's user reports into that run while it is open."
            )
        wrapper = Wrapper(self._admission, self._sender.driver, self._async_driver, user, options)
        wrapped: Provider = wrapper.wrap(client)
        return wrapped

    @driven
    def flush(self, timeout: float | None = None) -> Steps[bool]:
        """Sends what waits in the spool, and says whether all of it has gone."""
        return self._sender.flush(timeout)

    @driven
    def close(self) -> Steps[bool]:
        """Flushes, and lets go of the thread and the connections."""
        self._sender.stop()
        is_flushed = yield from self._sender.flush(None)
        yield lambda io: io.close()
        return is_flushed


class Runtab(_Client):
    @property
    def _driver(self) -> SyncDriver:
        return self._sender.driver

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def run(self, user: str, **options: Unpack[RunOptions]) -> Iterator[Run]:
        """Admits a run, and finishes it on every way out of the block."""
        state = self._driver.run(self._admission.start({"user": user, **options}))
        try:
            with state.current():
                yield OpenRun(state, self._driver)
        except BaseException as error:
            self._driver.run(state.end(error))
            raise
        self._driver.run(state.end(None))

    def stream(
        self,
        user: str,
        prompt: str,
        fallback: Callable[[str, Run], Iterable[str]],
        **options: Unpack[StreamOptions],
    ) -> Generator[Event, None, None]:
        """Answers from the user's machine, or else from `fallback`. It sends runtab the prompt."""
        ask, driver = {"user": user, "prompt": prompt, **options}, self._driver
        steps = events_of(self._admission, ask, lambda run: fallback(prompt, OpenRun(run, driver)))
        next(events := driver.events(steps))
        return events


class AsyncRuntab(_Client):
    @property
    def _driver(self) -> AsyncDriver:
        return self._async_driver

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @asynccontextmanager
    async def run(self, user: str, **options: Unpack[RunOptions]) -> AsyncIterator[AsyncRun]:
        """Admits a run, and finishes it on every way out of the block."""
        state = await self._driver.run(self._admission.start({"user": user, **options}))
        try:
            with state.current():
                yield OpenRun(state, self._driver)
        except BaseException as error:
            await self._driver.run(state.end(error))
            raise
        await self._driver.run(state.end(None))

    async def stream(
        self,
        user: str,
        prompt: str,
        fallback: Callable[[str, AsyncRun], AsyncIterable[str]],
        **options: Unpack[StreamOptions],
    ) -> AsyncGenerator[Event, None]:
        """Answers from the user's machine, or else from `fallback`. It sends runtab the prompt."""
        ask, driver = {"user": user, "prompt": prompt, **options}, self._driver
        steps = events_of(self._admission, ask, lambda run: fallback(prompt, OpenRun(run, driver)))
        # If the caller is cancelled meanwhile, the loop closes the stream once it is admitted.
        await asyncio.shield(anext(events := driver.events(steps)))
        return events
