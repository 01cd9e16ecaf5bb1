import re
from urllib.parse import parse_qsl

from .errors import InvalidParameters

# Typed by name, so that the fake also works where the request schemas are absent.
INTEGERS = {
    *("amount", "balance", "unit_amount", "quantity", "limit", "interval_count"),
    *("created", "gt", "gte", "lt", "lte", "start", "end", "expires_at", "trial_period_days"),
}
BOOLEANS = {"active", "auto_advance", "discountable", "pending", "transfer_lookup_key"}


def decode(form):
    root = {}
    for name, value in parse_qsl(form, keep_blank_values=True):
        *parents, leaf = [part.removesuffix("]") for part in name.split("[")]
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
            if not isinstance(node, dict):
                raise InvalidParameters(f"Invalid object: {name}", param=name)
        node[leaf or str(len(node))] = value
    return _with_lists(root)


def typed(value, name=None):
    if name == "metadata":
        _check_metadata(value)
    elif isinstance(value, dict):
        return {key: typed(inner, key) for key, inner in value.items()}
    elif isinstance(value, list):
        return [typed(inner) for inner in value]
    elif name in INTEGERS:
        if not re.fullmatch(r"-?\d+", value):
            raise InvalidParameters(f"Invalid integer: {value}", param=name)
        return int(value)
    elif name in BOOLEANS:
        if value.lower() not in ("true", "false"):
            raise InvalidParameters(f"Invalid boolean: {value}", param=name)
        return value.lower() == "true"
    return value


def _with_lists(node, name=None):
    if not isinstance(node, dict) or name == "metadata":
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(inner, key) for key, inner in node.items()}


def _check_metadata(metadata):
    fits = metadata == "" or (
        isinstance(metadata, dict)
        and len(metadata) <= 50
        and all(len(k) <= 40 and isinstance(v, str) and len(v) <= 500 for k, v in metadata.items())
    )
    if not fits:
        message = "Metadata holds 50 strings of 500 characters, under keys of 40."
        raise InvalidParameters(message, param="metadata")
