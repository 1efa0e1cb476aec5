"""The results of the package's functions. Each key of the command's JSON is an attribute."""

from __future__ import annotations

import html
import json
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

# A notebook shows the page in a frame, so that its style sheet does not affect other cells.
FRAME = '<iframe srcdoc="{}" sandbox="" style="width: 100%; height: 36em; border: 0; resize: vertical"></iframe>'


class Report(Protocol):
    """The formats of a result."""

    def to_json(self) -> str: ...
    def to_text(self) -> str: ...
    def to_html(self) -> str: ...


class StoredReport(NamedTuple):
    """A report that has been formatted, and so can be pickled."""

    json: str
    text: str
    html: str

    def to_json(self) -> str:
        return self.json

    def to_text(self) -> str:
        return self.text

    def to_html(self) -> str:
        return self.html


class Result:
    """A result whose attributes are the keys of the command's JSON. Lists of numbers become NumPy arrays."""

    def __init__(self, report: Report, indexes: Mapping[int, Any] | None = None) -> None:
        self._report = report
        self._indexes = indexes or {}
        self._extra_fields: dict[str, Any] = {}
        self._extra_text = ""

    def to_dict(self) -> dict[str, Any]:
        """The command's JSON, as plain Python values."""
        return {**json.loads(self._report.to_json()), **self._extra_fields}

    def to_html(self, path: str | Path | None = None) -> str:
        """The report as a self-contained page, which is also written to `path` if that is given."""
        page = self._report.to_html() or f"<pre>{html.escape(str(self))}</pre>"
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    def _attach_index(self, array: Any) -> Any:
        index = self._indexes.get(len(array)) if array.ndim == 1 else None
        return array if index is None else sys.modules["pandas"].Series(array, index=index, copy=False)

    def _convert_field(self, value: Any, takes_index: bool) -> Any:
        if isinstance(value, dict):
            return {key: self._convert_field(entry, takes_index) for key, entry in value.items()}
        if isinstance(value, list) and value and _is_numeric(value):
            array = np.array(value, dtype=np.float64)
            return self._attach_index(array) if takes_index else array
        return [self._convert_field(entry, False) for entry in value] if isinstance(value, list) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        value = self._convert_field(self._fields[name], takes_index=name in ("minimizer", "variables", "let"))
        setattr(self, name, value)
        return value

    def __getitem__(self, key: str) -> Any:
        if key not in self._fields:
            raise KeyError(key)
        return getattr(self, key)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._fields})

    def __repr__(self) -> str:
        return self._report.to_text() + self._extra_text

    def _repr_html_(self) -> str:
        return FRAME.format(html.escape(self.to_html())) + html.escape(self._extra_text)

    def __getstate__(self) -> dict[str, Any]:
        report = self._report
        return {**vars(self), "_report": StoredReport(report.to_json(), report.to_text(), report.to_html())}


class Solution(Result):
    """The result of a solve. It also has `bound`, `gap`, `conditions`, `variables`, `let` and every other JSON key."""

    status: str
    """One of 'solved', 'infeasible', 'unbounded', 'not_converged' and 'interrupted'."""
    value: float | None
    """The objective at the best feasible point."""
    proved: bool
    """Whether a checked certificate shows that the optimum is global, or that the set is empty."""
    minimizer: Any
    """The best feasible point: an array, a series if the data had an index of its length, or None."""


class Range(NamedTuple):
    """The least and the greatest value of an objective over one set."""

    min: Solution
    max: Solution


def create_solution(report: Any, indexes: Mapping[int, Any]) -> Solution:
    """Wraps the native report of a solve, and reads its most used keys directly."""
    solution = Solution(report, indexes)
    solution.status, solution.value, solution.proved = report.get_headline()
    buffer = report.copy_minimizer()
    solution.minimizer = None if buffer is None else solution._attach_index(np.frombuffer(buffer))
    return solution


def _is_numeric(entries: list[Any]) -> bool:
    if isinstance(entries[0], list):
        return all(isinstance(row, list) and len(row) == len(entries[0]) > 0 and _is_numeric(row) for row in entries)
    return {float} <= set(map(type, entries)) <= {float, int, type(None)}
