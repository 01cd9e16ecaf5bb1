"""Turns a provider's own response, or its stream's events, into a `Usage`."""

from billing.provider_usage.apis import Api, convert

__all__ = ["Api", "convert"]
