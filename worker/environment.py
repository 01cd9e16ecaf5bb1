"""The environment that the owner gave runtab."""

import os

import psutil

_COERCED = ("C.UTF-8", "C.utf8", "UTF-8")


def owner_environment() -> dict[str, str]:
    """`os.environ`, without the LC_CTYPE that Python sets when it starts in the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") in _COERCED:
        del environment["LC_CTYPE"]
        if (given := psutil.Process().environ().get("LC_CTYPE")) is not None:
            environment["LC_CTYPE"] = given
    return environment
