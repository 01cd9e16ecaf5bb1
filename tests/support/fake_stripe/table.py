from bisect import bisect_left
from operator import ge, gt, le, lt

from .errors import InvalidParameters, Refusal

BOUNDS = {"gt": gt, "gte": ge, "lt": lt, "lte": le}


class Table(dict):
    """Objects by id, oldest first, indexed by fields that don't change once set."""

    def __init__(self, noun, *indexed, time_field="created"):
        super().__init__()
        self._noun = noun
        self._time_field = time_field
        self._rows = []
        self._positions = {}
        self._indexes = {field: {} for field in indexed}

    def add(self, row):
        self[row["id"]] = row
        self._positions[row["id"]] = len(self._rows)
        self._rows.append(row)
        for field in self._indexes:
            self.index(row, field)
        return row

    def index(self, row, field):
        if row[field] is not None:
            self._indexes[field].setdefault(row[field], []).append(row)

    def having(self, field, value):
        return self._indexes[field].get(value, [])

    def find(self, key, param=None):
        if key not in self:
            message = f"No such {self._noun}: '{key}'"
            status = 400 if param else 404
            raise Refusal(message, status, code="resource_missing", param=param or "id")
        return self[key]

    def page(self, params, *fields, keep=lambda row: True):
        wanted = {field: params[field] for field in fields if field in params}
        indexed = [self.having(f, value) for f, value in wanted.items() if f in self._indexes]
        rows = min(indexed, key=len, default=self._rows)
        end = len(rows)
        if "starting_after" in params:
            cursor = self.find(params["starting_after"], "starting_after")
            end = bisect_left(rows, self._position(cursor), key=self._position)
        matches = (
            row
            for row in map(rows.__getitem__, reversed(range(end)))
            if all(row[field] == value for field, value in wanted.items())
            and _within(row[self._time_field], params.get("created", {}))
            and keep(row)
        )
        return first_page(matches, params)

    def _position(self, row):
        return self._positions[row["id"]]


def first_page(rows, params):
    limit = params.get("limit", 10)
    if not 1 <= limit <= 100:
        raise InvalidParameters("The limit must be from 1 to 100.", param="limit")
    if "ending_before" in params:
        raise InvalidParameters("The fake pages forwards only.", param="ending_before")
    rows = iter(rows)
    data = [row for _, row in zip(range(limit), rows, strict=False)]
    return {"object": "list", "data": data, "has_more": next(rows, None) is not None}


def _within(time, bounds):
    if isinstance(bounds, int):
        return time == bounds
    return all(BOUNDS[name](time, bound) for name, bound in bounds.items())
