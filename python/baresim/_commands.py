"""One function for each subcommand that takes a problem file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from ._function import Function
from ._problem import Constraints, Declarations, Problem
from ._progress import ProgressOption
from ._result import Range, Result, Solution


class ProblemKeywords(TypedDict, total=False):
    """The keys of a problem file, which `Problem` describes."""

    over: Literal["simplex", "positives", "reals"]
    size: int
    start: Any
    observations: int
    index: str
    data: Any
    let: Mapping[str, str]
    variables: Declarations
    random: Declarations
    correlation: Any
    vectorized: bool


class RunKeywords(TypedDict, total=False):
    """The options of every command."""

    seed: int
    time_limit: float
    effort: float
    threads: int
    backend: Literal["auto", "cpu", "gpu"]
    adapter: str | int
    progress: ProgressOption


class SolveKeywords(ProblemKeywords, RunKeywords, total=False):
    """The keywords of `minimize` and `maximize`."""

    subject_to: Constraints
    gap: float
    no_sharpen: bool
    law: str
    max_evaluations: int
    bootstrap: int


class EstimateKeywords(ProblemKeywords, RunKeywords, total=False):
    """The keywords of `probability` and `estimate`."""

    n: float
    precision: float
    replicates: int
    naive: bool


Sweep = Mapping[str, Iterable[Any]]


@overload
def minimize(objective: str | Function, *, range: Literal[True], **keywords: Unpack[SolveKeywords]) -> Range: ...
@overload
def minimize(objective: str | Function, *, sweep: Sweep, **keywords: Unpack[SolveKeywords]) -> list[Solution]: ...
@overload
def minimize(objective: str | Function, **keywords: Unpack[SolveKeywords]) -> Solution: ...
def minimize(objective: str | Function, **keywords: Any) -> Solution | Range | list[Solution]:
    """Finds the minimum of `objective`, an expression or a callable, over the set that the keywords give.

    `Problem` describes the keys, and `Problem.solve` the options. `range=True` finds both optima, and
    `sweep={name: values}` gives a solution for each value of one entry of `data`.
    """
    return _solve(_create_problem(keywords, minimize=objective), **keywords)


@overload
def maximize(objective: str | Function, *, range: Literal[True], **keywords: Unpack[SolveKeywords]) -> Range: ...
@overload
def maximize(objective: str | Function, *, sweep: Sweep, **keywords: Unpack[SolveKeywords]) -> list[Solution]: ...
@overload
def maximize(objective: str | Function, **keywords: Unpack[SolveKeywords]) -> Solution: ...
def maximize(objective: str | Function, **keywords: Any) -> Solution | Range | list[Solution]:
    """Finds the maximum of `objective`. It takes the keywords of `minimize`."""
    return _solve(_create_problem(keywords, maximize=objective), **keywords)


def probability(
    subject_to: Constraints, *, minimize: str | None = None, **keywords: Unpack[EstimateKeywords]
) -> Result:
    """Estimates the probability of the event `subject_to` of the `random` inputs, however rare.

    A callable gets the draws of all inputs, in their order. With `minimize` and `n` in place of `random`, it is
    the probability that the vector V_n of that divergence lies in the set.
    """
    options: dict[str, Any] = dict(keywords)
    return _create_problem(options, subject_to=subject_to, minimize=minimize).probability(**options)


def estimate(objective: str, *, subject_to: Constraints = (), **keywords: Unpack[EstimateKeywords]) -> Result:
    """Estimates the minimum of `objective` from hit probabilities alone, with a standard error."""
    options: dict[str, Any] = dict(keywords)
    return _create_problem(options, subject_to=subject_to, minimize=objective).estimate(**options)


PROBLEM_KEYS = frozenset([*ProblemKeywords.__annotations__, "subject_to"])


def _create_problem(keywords: dict[str, Any], **clauses: Any) -> Problem:
    """Removes the keys of a problem from `keywords`, and builds it."""
    return Problem(**clauses, **{key: keywords.pop(key) for key in keywords.keys() & PROBLEM_KEYS})


def _solve(
    problem: Problem, range: bool = False, sweep: Sweep | None = None, **options: Any
) -> Solution | Range | list[Solution]:
    if sweep is None:
        return problem.solve_range(**options) if range else problem.solve(**options)
    if range or len(sweep) != 1:
        raise ValueError("`sweep` takes one name with its values, and cannot be used with `range`")
    [(name, values)] = sweep.items()
    return problem.sweep(name, values, **options)
