"""Examples that several routes of the OpenAPI document share."""

USAGE = {
    "model": "claude-sonnet-4-5",
    "provider": "anthropic",
    "inputTokens": 1500,
    "outputTokens": 300,
}
RAW_USAGE = {
    "provider": "openai",
    "api": "openai-chat",
    "raw": {"model": "gpt-5", "usage": {"prompt_tokens": 1500, "completion_tokens": 300}},
}
RUN = {
    "id": "run_5f0c9a7e31b2d846_3",
    "status": "open",
    "tier": "app",
    "holdMicros": 50000,
    "expiresAt": "2027-01-15T09:45:00Z",
    "event": {"type": "status", "message": "Starting", "tier": "app"},
}
FINISHED_RUN = {
    **RUN,
    "status": "completed",
    "holdMicros": 0,
    "usage": {
        **USAGE,
        "cacheReadTokens": 0,
        "cacheWriteTokens": 0,
        "webSearches": 0,
        "costClass": "app",
        "costMicros": 9000,
        "pricedBy": "catalogue",
    },
}
_OWN = {"tier": "user-subscription"}
OWN_RUN = {
    **RUN,
    **_OWN,
    "runtime": "claude",
    "holdMicros": 0,
    "event": {"type": "status", "message": "Starting", **_OWN},
}
