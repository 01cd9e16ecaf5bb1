"""What runtab is told of a response. Only what is named here leaves the app."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from runtab_client.types import RunUsage

ApiName: TypeAlias = Literal["anthropic-messages", "openai-chat", "openai-responses"]

_CHARACTERS_PER_TOKEN = 4
_NAMES = ("id", "model", "service_tier")
_NAMES_IN_USAGE = frozenset({"type", "model", "service_tier", "speed"})
_COUNTS = frozenset({"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"})
# Labels, and encoded media, whose length says nothing of their tokens.
_NOT_TEXT = frozenset(
    {"type", "role", "id", "model", "status", "finish_reason", "stop_reason", "logprobs"}
    | {"data", "file_data", "signature", "encrypted_content", "result"}
)
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


def characters_in(value: object) -> int:
    if isinstance(value, str):
        return 0 if value.startswith("data:") and ";base64," in value[:100] else len(value)
    if isinstance(value, Mapping):
        return sum(characters_in(each) for name, each in value.items() if name not in _NOT_TEXT)
    return sum(map(characters_in, value)) if isinstance(value, list | tuple) else 0


def _tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)


def estimate(sent: int, received: int) -> RunUsage:
    """From the characters each way."""
    return {"inputTokens": _tokens(sent), "outputTokens": _tokens(received), "estimated": True}


def _numbers(value: object) -> Any:
    """A usage object without any text that a gateway has put in it."""
    if isinstance(value, list):
        return [_numbers(each) for each in value if isinstance(each, dict)]
    if not isinstance(value, dict):
        return value
    return {
        name: _numbers(each)
        for name, each in value.items()
        if each is not None and (name in _NAMES_IN_USAGE or not isinstance(each, str))
    }


class Reading:
    """Folds a response, or its stream's events, into the shape of one response."""

    def __init__(self, api: ApiName, provider: str, request: Mapping[str, Any]) -> None:
        self._api, self._provider = api, provider
        self._raw: dict[str, Any] = {"model": request.get("model"), "usage": {}}
        self._sent, self._received = characters_in(request), 0
        self._is_final = False
        self.has_ended = self.has_failed = False
        self.is_billed = False  # Even if it has failed with no output.

    def see(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        self.has_failed |= kind in ("error", "response.failed") or bool(event.get("error"))
        self.has_ended |= self.has_failed or kind in _LAST_EVENTS
        output = [event.get(name) for name in ("choices", "delta", "content", "output")]
        self._received += characters_in(output)
        inner = event.get("response") or event.get("message")
        body = inner if isinstance(inner, dict) else event
        self._raw |= {name: body[name] for name in _NAMES if body.get(name)}
        if _COUNTS & (usage := _numbers(body.get("usage") or {})).keys():
            self._raw["usage"] |= usage  # A stream's counts are cumulative.
            self._is_final = kind != "message_start"
            if self._api == "openai-responses":
                self._raw |= _searches_in(body)

    def usage(self) -> RunUsage | None:
        raw = self._raw
        usage: RunUsage = {"provider": self._provider, "model": raw["model"], "costClass": "app"}
        if self._is_final:
            return {**usage, "api": self._api, "raw": raw}
        usage["estimated"], output = True, _tokens(self._received)
        if counts := raw["usage"]:
            counts = {**counts, "output_tokens": max(output, counts.get("output_tokens", 0))}
            return {**usage, "api": self._api, "raw": {**raw, "usage": counts}}
        if self.has_failed and not (output or self.is_billed):
            return None
        usage |= estimate(self._sent, self._received)
        return {**usage, "responseId": raw.get("id"), "serviceTier": raw.get("service_tier")}


def _searches_in(response: dict[str, Any]) -> dict[str, Any]:
    searches = [
        {"type": item["type"], "action": {"type": (item.get("action") or {}).get("type")}}
        for item in response.get("output") or ()
        if item.get("type") == "web_search_call"
    ]
    return {"output": searches, "tool_usage": _numbers(response.get("tool_usage"))}
