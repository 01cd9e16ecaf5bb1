"""Where reports wait."""

import os
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Protocol


class Store(Protocol):
    """For one server. Called from several threads, and from finalizers, so take no plain lock."""

    def put(self, name: str, data: bytes) -> None:
        """Keeps it whole or not at all. This is on the path of every run."""

    def names(self) -> Collection[str]:
        """Of all that waits, in any order."""

    def get(self, name: str) -> bytes | None:
        """None if it has gone."""

    def remove(self, name: str) -> None:
        """It may have gone already."""

    def set_aside(self, name: str) -> None:
        """Keeps it for a person to look at, and out of `names`. It may have gone already."""

    def harden(self, names: Collection[str]) -> None:
        """These will wait for a while, so make them survive a power cut."""


class MemoryStore:
    """For a host with no disk. What waits here is lost with the process."""

    def __init__(self) -> None:
        self._waiting: dict[str, bytes] = {}
        self.refused: dict[str, bytes] = {}

    def put(self, name: str, data: bytes) -> None:
        self._waiting[name] = data

    def names(self) -> Collection[str]:
        return list(self._waiting)

    def get(self, name: str) -> bytes | None:
        return self._waiting.get(name)

    def remove(self, name: str) -> None:
        self._waiting.pop(name, None)

    def set_aside(self, name: str) -> None:
        if (data := self._waiting.pop(name, None)) is not None:
            self.refused[name] = data

    def harden(self, names: Collection[str]) -> None:
        pass


class DiskStore:
    """A file for each report. Processes share it with no lock, as sending one twice is harmless."""

    def __init__(self, root: Path, url: str) -> None:
        self._folder = root.expanduser().absolute() / sha256(url.encode()).hexdigest()[:16]
        try:
            for folder in (self._folder, self._folder / "refused"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            error.add_note("Set RUNTAB_SPOOL_DIR to a writable folder, or pass `spool`.")
            raise

    def put(self, name: str, data: bytes) -> None:
        path = f"{self._folder}/{name}"  # pathlib would cost as much as the write.
        with open(f"{path}.part", "wb", opener=_private) as file:
            file.write(data)
        os.rename(f"{path}.part", f"{path}.json")  # noqa: PTH104

    def names(self) -> Collection[str]:
        return [each.stem for each in self._folder.iterdir() if each.suffix == ".json"]

    def get(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._folder / f"{name}.json").read_bytes()
        return None

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{name}.json")  # noqa: PTH108

    def set_aside(self, name: str) -> None:
        with suppress(FileNotFoundError):
            (self._folder / f"{name}.json").rename(self._folder / f"refused/{name}.json")

    def harden(self, names: Collection[str]) -> None:
        for path in [*(self._folder / f"{name}.json" for name in names), self._folder]:
            with suppress(FileNotFoundError, PermissionError):  # Windows opens no folder.
                descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
