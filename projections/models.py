"""Model names. A provider answers with a dated name for the model that was asked for."""

import re
from functools import lru_cache

_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


@lru_cache(maxsize=1024)
def spellings(model: str) -> tuple[str, ...]:
    """The name in lower case and, if it ends in a date, the same without it."""
    name = model.lower()
    return tuple(dict.fromkeys((name, _DATE.sub("", name))))
