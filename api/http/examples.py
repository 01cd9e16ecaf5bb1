"""Examples for the OpenAPI document."""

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
LIMIT_REACHED = {
    "code": "limit_reached",
    "message": "The class app is closed: the allowance 'spend' has $5.00 of $5.00 used.",
    "runId": "run_5f0c9a7e31b2d846_9",
    "allowance": "spend",
    "meter": "costMicros",
    "limit": 5000000,
    "used": 5000000,
    "held": 0,
    "resetsAt": "2027-02-15T09:30:00Z",
    "retryAfterSeconds": 2678400,
    "openClasses": ["user-hardware", "user-subscription", "user-key"],
}
STARTS = [
    {"user": "user-17", "estimateMicros": 50000, "tags": {"feature": "chat"}},
    {"user": "user-17", "runtimes": [{"id": "claude", "class": "user-subscription"}]},
]
RELAYED_EVENTS = """\
data: {"type": "status", "message": "Starting", "tier": "user-subscription", "runId": "run_…"}

data: {"type": "text", "text": "Hello"}

data: {"type": "usage", "usage": {"model": "claude-sonnet-4-5", "costClass": "user-subscription"}}

"""
RUN_DETAIL = {
    **FINISHED_RUN,
    "user": "user-17",
    "plan": "pro",
    "startedAt": "2027-01-15T09:30:00Z",
    "decision": {
        "order": ["user-subscription", "app"],
        "planVersion": 1,
        "candidates": [
            {
                "id": "app",
                "class": "app",
                "verdict": "chosen",
                "reason": "app is the first class in the order that is on offer and open",
            }
        ],
    },
}
