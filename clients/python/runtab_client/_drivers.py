"""All logic is written once, as generators of steps. A driver does their I/O, blocking or not."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from functools import cache, partial
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeAlias, TypeVar, overload

import httpx

T = TypeVar("T")
P = ParamSpec("P")

# A step is a function of the driver, and gets its result back. Anything else is for the caller.
Step: TypeAlias = "Callable[[Driver], object] | dict[str, Any] | bytes"
Steps: TypeAlias = Generator[Step, Any, T]

_certificates = cache(httpx.create_ssl_context)  # Slow to load.
# A relayed run holds a connection for as long as it streams, and must not hold up a report.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


class _Closed(BaseException):
    """Raised in steps whose reader has left. Unlike after GeneratorExit, they may still do I/O."""


def releasing(source: object, steps: Steps[None]) -> Steps[None]:
    """A `finally` that closes `source`."""
    try:
        yield from steps
    except GeneratorExit:  # The garbage collector came here first, and no step can be taken.
        raise
    except BaseException:
        yield lambda io: io.release(source)
        raise
    yield lambda io: io.release(source)


class SyncDriver:
    def __init__(self) -> None:
        self._clients: dict[int, httpx.Client] = {}  # A forked child leaves its parent's alone.

    def run(self, steps: Steps[T], error: BaseException | None = None) -> T:
        """Up to their end, or their next event."""
        result: Any = None
        while True:
            try:
                step: Any = steps.throw(error) if error else steps.send(result)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if not callable(step):
                return step  # type: ignore[no-any-return]
            try:
                result, error = step(self), None
            except BaseException as caught:
                error = caught

    def events(self, steps: Steps[Any]) -> Generator[Any, None, None]:
        while (event := self.run(steps)) is not None:
            try:
                yield event
            except BaseException:
                with suppress(_Closed):
                    self.run(steps, _Closed())
                raise

    def to_the_end(self, steps: Steps[T], unclaimed: Callable[[T], object]) -> T:
        return self.run(steps)

    def send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        if (pid := os.getpid()) not in self._clients:
            self._clients.setdefault(pid, httpx.Client(verify=_certificates(), limits=_LIMITS))
        return self._clients[pid].send(request, stream=stream)

    def read(self, response: httpx.Response) -> bytes:
        return response.read()

    def lines(self, response: httpx.Response) -> object:
        return response.iter_lines()

    def iterator(self, source: Any) -> object:
        return iter(source)

    def next(self, iterator: Any) -> object:
        return next(iterator, None)

    def release(self, source: Any) -> None:
        if hasattr(source, "close"):
            source.close()

    def blocking(self, work: Callable[[], None]) -> None:
        work()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self.release(self._clients.pop(os.getpid(), None))


class AsyncDriver:
    def __init__(self) -> None:
        self._clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}

    async def run(self, steps: Steps[T], error: BaseException | None = None) -> T:
        result: Any = None
        while True:
            try:
                step: Any = steps.throw(error) if error else steps.send(result)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if not callable(step):
                return step  # type: ignore[no-any-return]
            try:
                result, error = await step(self), None
            except BaseException as caught:
                error = caught

    async def events(self, steps: Steps[Any]) -> AsyncGenerator[Any, None]:
        while (event := await self.run(steps)) is not None:
            try:
                yield event
            except BaseException:
                with suppress(_Closed):
                    await self.run(steps, _Closed())
                raise

    async def to_the_end(self, steps: Steps[T], unclaimed: Callable[[T], object]) -> T:
        """If the caller is cancelled the steps go on, and their result goes to `unclaimed`."""

        def hand_over(task: asyncio.Task[T]) -> None:
            if not task.cancelled() and not task.exception():
                unclaimed(task.result())

        task = asyncio.create_task(self.run(steps))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(hand_over)
            raise

    async def send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        # Connections belong to one loop, and a forked child has a loop of its own.
        if (loop := asyncio.get_running_loop()) not in self._clients:
            for ended in [each for each in list(self._clients) if each.is_closed()]:
                self._clients.pop(ended, None)
            self._clients[loop] = httpx.AsyncClient(verify=_certificates(), limits=_LIMITS)
        return await self._clients[loop].send(request, stream=stream)

    async def read(self, response: httpx.Response) -> bytes:
        return await response.aread()

    async def lines(self, response: httpx.Response) -> object:
        return response.aiter_lines()

    async def iterator(self, source: Any) -> object:
        return aiter(source)

    async def next(self, iterator: Any) -> object:
        return await anext(iterator, None)

    async def release(self, source: Any) -> None:
        if hasattr(source, "aclose"):
            await source.aclose()

    async def blocking(self, work: Callable[[], None]) -> None:
        await asyncio.to_thread(work)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self.release(self._clients.pop(asyncio.get_running_loop(), None))


Driver: TypeAlias = SyncDriver | AsyncDriver
D = TypeVar("D", SyncDriver, AsyncDriver)


class _Blocking(Protocol):
    @property
    def _driver(self) -> SyncDriver: ...


class _Awaiting(Protocol):
    @property
    def _driver(self) -> AsyncDriver: ...


class driven(Generic[P, T]):
    """Makes a method of steps a plain method or a coroutine, to suit its object's driver."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self._steps, self.__doc__ = steps, steps.__doc__

    @overload
    def __get__(self, owner: _Blocking, kind: object) -> Callable[P, T]: ...
    @overload
    def __get__(self, owner: _Awaiting, kind: object) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, owner: Any, kind: object) -> Any:
        return self if owner is None else partial(self._call, owner)

    def _call(self, owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return owner._driver.run(self._steps(owner, *args, **kwargs))
