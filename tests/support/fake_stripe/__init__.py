"""A stateful stand-in for Stripe that the real SDK can talk to."""

from .fake import FakeStripe
from .faults import Faults

__all__ = ["FakeStripe", "Faults"]
