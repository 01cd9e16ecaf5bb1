"""The runtimes that runtab knows. docs/providers.md says where each fact comes from."""

from worker.adapter import Adapter
from worker.providers.claude import Claude
from worker.providers.codex import Codex
from worker.providers.model_server import ModelServer


def built_in() -> list[Adapter]:
    return [Claude(), Codex(), ModelServer()]
