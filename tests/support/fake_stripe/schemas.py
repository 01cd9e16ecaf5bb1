import json
import re
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match

from .errors import InvalidParameters

SCHEMAS = Path(__file__).resolve().parents[4] / "shared/data/stripe/request-schemas.json"
SPELLINGS = {"integer": r"-?\d+", "number": r"-?\d+(\.\d+)?", "boolean": "(?i)true|false"}


def check(endpoint, params):
    validator = _validators().get(endpoint)
    if validator and (error := best_match(validator.iter_errors(params))):
        unknown = error.validator == "additionalProperties"
        details = {"code": "parameter_unknown"} if unknown else {}
        raise InvalidParameters(f"{error.json_path}: {error.message}", **details)


@cache
def _validators():
    if not SCHEMAS.exists():
        return {}
    # A form carries only strings, so a value has a type if it is spelled like one.
    types = Draft202012Validator.TYPE_CHECKER.redefine_many(
        {name: _spelled(pattern) for name, pattern in SPELLINGS.items()}
    )
    validator = validators.extend(
        Draft202012Validator, {"x-known-values": _known_values}, type_checker=types
    )
    endpoints = json.loads(SCHEMAS.read_text())["endpoints"]
    return {name: validator(endpoint["params"]) for name, endpoint in endpoints.items()}


def _spelled(pattern):
    return lambda _, value: isinstance(value, str) and bool(re.fullmatch(pattern, value))


def _known_values(validator, known, value, schema):
    if value not in known:
        yield ValidationError(f"{value!r} is not one of {known}")
