"""A problem, stated by the keys of a problem file."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from . import _native
from ._data import convert_targets, convert_value, is_pandas, is_target_series
from ._function import Function, FunctionAdapter, SignatureChangedError
from ._progress import ProgressLine
from ._result import Range, Result, Solution, create_solution

T = TypeVar("T")
Constraints = str | Function | Iterable[str | Function]
Declarations = Mapping[str, Mapping[str, Any]]

IDENTIFIER = re.compile(r"[^\W\d]\w*")


class Problem:
    """A validated problem or event. The keywords are the keys of a problem file.

    `minimize` or `maximize` is an expression or a callable; an event of `random` inputs has neither. Each of
    `subject_to` is an expression, a callable that returns bool, or a callable whose values must be at least 0.
    A callable gets one point, or with `vectorized=True` an array of shape (points, K).

    `data` maps names to numbers, lists, arrays, sparse arrays, series or expressions. It may be a data frame,
    whose columns become names.
    """

    def __init__(
        self,
        *,
        minimize: str | Function | None = None,
        maximize: str | Function | None = None,
        over: str | None = None,
        subject_to: Constraints = (),
        size: int | None = None,
        start: Any = None,
        observations: int | None = None,
        index: str | None = None,
        data: Any = None,
        let: Mapping[str, str] | None = None,
        variables: Declarations | None = None,
        random: Declarations | None = None,
        correlation: Any = None,
        vectorized: bool = False,
    ) -> None:
        if (minimize is not None) + (maximize is not None) + (random is not None) != 1:
            raise ValueError("give exactly one of `minimize`, `maximize` and `random`")
        self._adapters: list[FunctionAdapter] = []
        self._is_maximum = maximize is not None
        objective, key = (maximize, "maximize") if self._is_maximum else (minimize, "minimize")
        self._objective = None if objective is None else self._adapt(objective, key, vectorized, False)
        constraints = [subject_to] if isinstance(subject_to, str) or callable(subject_to) else list(subject_to)
        self._constraints = [self._adapt(c, f"subject_to[{i}]", vectorized, True) for i, c in enumerate(constraints)]
        self._indexes: dict[int, Any] = {}
        self._unused_columns: list[Any] = []
        # Each step is a method of the native builder with its arguments, so that the problem can be built again.
        self._steps: list[tuple[Any, ...]] = []
        for method, name, value, expected in (
            ("set_domain", "over", over, str),
            ("set_size", "size", size, int),
            ("set_observations", "observations", observations, int),
            ("set_index", "index", index, str),
        ):
            if value is not None:
                self._steps.append((method, _check_type(value, name, expected)))
        for name, expression in (let or {}).items():
            self._steps.append(("add_let", name, _check_type(expression, f"let[{name!r}]", str)))
        if data is not None:
            self._add_data(data, [objective, constraints, start, index, let, variables, random, correlation])
        for method, name, value in (("set_start", "start", start), ("set_correlation", "correlation", correlation)):
            if value is not None:
                self._steps.append((method, convert_value(self._align(value, name), name)))
        for method, table, entries in (("add_variable", "variables", variables), ("add_random", "random", random)):
            for name, fields in (entries or {}).items():
                self._steps.append((method, name, convert_fields(fields, f"{table}[{name!r}]", self._align)))
        self._problem = self._build()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], set: Mapping[str, Any] | None = None) -> Problem:
        """Reads a problem file. `set` replaces entries of its `[data]`."""
        problem = cls.__new__(cls)
        problem._adapters, problem._indexes = [], {}
        problem._problem = _native.Builder.from_file(path).build()
        for name, value in (set or {}).items():
            problem._problem = problem._problem.with_data(name, convert_value(value, f"set[{name!r}]"))
        return problem

    @property
    def size(self) -> int:
        """The number of entries in all variables."""
        return self._problem.size

    def solve(self, *, bootstrap: int | None = None, **options: Any) -> Solution:
        """Finds the optimum. `bootstrap=B` adds a p-value and an interval, for a problem with `observations`.

        The options are `seed`, `time_limit`, `effort`, `gap`, `no_sharpen`, `law`, `max_evaluations`, `threads`,
        `backend`, `adapter` and `progress`.
        """
        if bootstrap is None:
            report, spent_count = self._run(lambda problem, keywords: problem.solve(keywords), options)
            solution = create_solution(report, self._indexes)
        else:
            count = _check_type(bootstrap, "bootstrap", int)
            (report, fields, text), spent_count = self._run(lambda p, keywords: p.bootstrap(count, keywords), options)
            solution = create_solution(report, self._indexes)
            solution._extra_fields["bootstrap"] = json.loads(fields)
            solution._extra_text = f"\n{text}" if text else ""
        if spent_count:
            solution._extra_fields["evaluations"] = solution.to_dict()["evaluations"] + spent_count
        return solution

    def solve_range(self, **options: Any) -> Range:
        """Finds both the minimum and the maximum of the objective."""
        reports, _ = self._run(lambda problem, keywords: problem.solve_range(keywords), options)
        return Range(*(create_solution(report, self._indexes) for report in reports))

    def sweep(self, name: str, values: Iterable[Any], **options: Any) -> list[Solution]:
        """Solves the problem, in parallel, with the entry `name` of its data set to each of `values`."""
        data = [convert_value(self._align(value, "values"), f"values[{i}]") for i, value in enumerate(values)]
        reports, _ = self._run(lambda problem, keywords: problem.sweep(name, data, keywords), options)
        return [create_solution(report, self._indexes) for report in reports]

    def probability(self, **options: Any) -> Result:
        """Estimates the probability of the event, or with `n` that of a hit of the objective's vector V_n.

        It takes `n`, `precision`, `replicates`, `naive`, and the options of `solve`.
        """
        settings = _pop_settings(options)
        return Result(self._run(lambda problem, keywords: problem.estimate_probability(settings, keywords), options)[0])

    def estimate(self, **options: Any) -> Result:
        """Estimates the optimum from hit probabilities alone. It takes the options of `probability`."""
        settings = _pop_settings(options)
        report, _ = self._run(lambda problem, keywords: problem.estimate_minimum(settings, keywords), options)
        return Result(report, self._indexes)

    def _adapt(self, clause: Any, argument: str, is_vectorized: bool, is_constraint: bool) -> str | FunctionAdapter:
        if isinstance(clause, str):
            return clause
        if not callable(clause):
            raise ValueError(f"{argument}: expected an expression in a string or a callable, got {clause!r}")
        self._adapters.append(FunctionAdapter(clause, argument, is_vectorized, is_constraint))
        return self._adapters[-1]

    def _add_data(self, data: Any, users: list[Any]) -> None:
        if not hasattr(data, "keys"):
            raise ValueError(f"data: expected a mapping or a data frame, got {type(data).__name__}")
        values = dict(data)
        if any(is_pandas(value, "Series") for value in values.values()):
            # A frame has columns that the problem does not use, and those may have any name, type and gaps.
            names = set(_find_names([users, list(values.values())]))
            self._unused_columns = [key for key in values if key not in names and is_pandas(values[key], "Series")]
            values = {key: value for key, value in values.items() if key not in self._unused_columns}
        for key, value in values.items():
            argument = f"data[{key!r}]"
            if is_pandas(value, "Series") and is_target_series(value, values):
                converted = convert_targets(value.index.names, value.items(), argument)
            else:
                converted = convert_value(self._align(value, argument), argument)
            self._steps.append(("add_data", _check_type(key, argument, str), converted))

    def _align(self, value: Any, argument: str) -> Any:
        """Records the index of a series or frame. One with the same labels in another order is reordered."""
        if not (is_pandas(value, "Series") or is_pandas(value, "DataFrame")):
            return value
        index = self._indexes.setdefault(len(value), value.index)
        if index.equals(value.index) or not (index.is_unique and value.index.is_unique):
            return value
        return value.reindex(index) if index.isin(value.index).all() else value

    def _build(self) -> _native.Problem:
        objective = self._objective
        builder = _native.Builder(
            objective.to_native() if isinstance(objective, FunctionAdapter) else objective, self._is_maximum
        )
        for method, *arguments in self._steps:
            getattr(builder, method)(*arguments)
        for constraint in self._constraints:
            if isinstance(constraint, str):
                builder.add_constraint(constraint, False)
            else:
                builder.add_constraint(constraint.to_native(), constraint.is_boolean)
        try:
            return builder.build()
        except ValueError as error:
            if self._unused_columns and "unknown name" in str(error):
                error.add_note(f"The other columns are: {', '.join(map(str, self._unused_columns))}")
            raise

    def _run(self, call: Callable[[_native.Problem, dict[str, Any]], T], options: dict[str, Any]) -> tuple[T, int]:
        """Calls the library. Also returns the evaluations that were spent on finding the callables' signatures."""
        line = ProgressLine(options.get("progress"))
        keywords = {**options, "progress": line.update}
        if self._adapters:
            interrupt = threading.Event()
            keywords["on_interrupt"] = interrupt.set
            for adapter in self._adapters:
                adapter.evaluation_count, adapter.interrupt = 0, interrupt
        spent_count = 0
        try:
            while True:
                try:
                    return call(self._problem, keywords), spent_count
                except SignatureChangedError:
                    self._problem = self._build()
                    spent_count = max(adapter.evaluation_count for adapter in self._adapters)
                    if options.get("max_evaluations") is not None:
                        keywords["max_evaluations"] = max(options["max_evaluations"] - spent_count, 0)
        finally:
            line.clear()


def convert_fields(
    fields: Mapping[str, Any], argument: str, align: Callable[[Any, str], Any] = lambda value, _: value
) -> list[tuple[str, _native.Data]]:
    """Converts one entry of `variables` or `random`."""
    if not isinstance(fields, Mapping):
        raise ValueError(f"{argument}: expected a mapping, got {type(fields).__name__}")
    pairs = [(key, value, f"{argument}[{key!r}]") for key, value in fields.items() if value is not None]
    return [(key, convert_value(align(value, name), name)) for key, value, name in pairs]


def _find_names(value: Any) -> Iterator[str]:
    """The identifiers in the expressions of a nested argument, and the columns by which its targets go."""
    if isinstance(value, str):
        yield from IDENTIFIER.findall(value)
    elif isinstance(value, Mapping):
        yield from _find_names(list(value.values()))
    elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], (int, float)):
        for entry in value:
            yield from _find_names(entry)
    elif is_pandas(value, "Series"):
        yield from (name for name in value.index.names if name is not None)


def _check_type(value: Any, argument: str, expected: type) -> Any:
    if expected is int and hasattr(value, "__index__") and value >= 0 or expected is str and isinstance(value, str):
        return value
    raise ValueError(f"{argument}: expected {'a whole number' if expected is int else 'a string'}, got {value!r}")


def _pop_settings(options: dict[str, Any]) -> tuple[float | None, float | None, int | None, bool]:
    replicates = options.pop("replicates", None)
    replicate_count = None if replicates is None else _check_type(replicates, "replicates", int)
    return options.pop("n", None), options.pop("precision", None), replicate_count, bool(options.pop("naive", False))
