"""Files of usage records, as history for the other benchmarks."""

import json
from datetime import UTC, datetime, timedelta
from random import Random

MODELS = ["claude-sonnet-4-5", "claude-haiku-4-5", "gpt-5"]


def records(count, *, users=1000, days=30, until=None, prefix="r"):
    """Evenly spread over the days before `until`, oldest first."""
    rng, until = Random(count), until or datetime.now(UTC)
    for number in range(count):
        yield {
            "id": f"{prefix}{number}",
            "user": f"user-{rng.randrange(users) + 1}",
            "occurredAt": (until - timedelta(days * (1 - number / count))).isoformat(),
            "usage": {
                "model": rng.choice(MODELS),
                "costClass": "app" if number % 4 else "user-key",
                "costMicros": rng.randrange(20_000),
                "inputTokens": rng.randrange(5000),
                "outputTokens": rng.randrange(1000),
            },
        }


def write_records(path, count, **options):
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records(count, **options))
    return path
