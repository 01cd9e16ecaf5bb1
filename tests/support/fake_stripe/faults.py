import random
from dataclasses import dataclass

REQUEST_FAULTS = ("rate_limited", "server_error", "error_after_write", "lost_reply")


@dataclass
class Faults:
    """The chance of each fault, from 0 to 1."""

    seed: int = 0
    rate_limited: float = 0
    server_error: float = 0
    error_after_write: float = 0
    lost_reply: float = 0
    webhook_late: float = 0
    webhook_doubled: float = 0
    webhook_dropped: float = 0
    reorder: float = 0

    def __post_init__(self):
        self.random = random.Random(self.seed)

    def strikes(self, kind):
        chance = getattr(self, kind)
        return chance > 0 and self.random.random() < chance
