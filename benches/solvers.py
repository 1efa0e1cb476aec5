"""Time whole solves beside CVXPY with Clarabel, SLSQP from 20 starts, and pycma.

    pip install cvxpy scipy cma
    python3 benches/solvers.py target/release/baresim

baresim's time is its whole process, loading included. A peer's has Python and the data loaded.
Each problem is the least KL divergence from p over a part of the simplex.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cma
import cvxpy
import numpy
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax

STARTS = 20
# A peer has solved a problem if its minimum is this close to the best that anyone found.
TOLERANCE = 1e-4
FEASIBLE = 1e-7

# Of a point and a score for each entry: a number that is at least 0 in the set.
Margin = Callable[[Any, Any], float]

NONCONVEX: dict[str, tuple[str, Margin]] = {
    "a cap on a variance": ("dot(x**2, q) - dot(x, q)**2 <= 0.3", lambda q, x: 0.3 - x**2 @ q + (x @ q) ** 2),
    "outside a ball": ("sum(abs(q - p)) >= 0.5", lambda q, x: abs(q - 1 / len(q)).sum() - 0.5),
    "either of two tails": (
        "dot(x, q) <= -0.8 or dot(x**3, q) >= 2",
        lambda q, x: max(-0.8 - x @ q, x**3 @ q - 2),
    ),
}


def timed(solve: Callable[[], float], repeats: int) -> tuple[float, float]:
    """The least time, and the minimum."""
    results = []
    for _ in range(repeats):
        started = time.perf_counter()
        value = solve()
        results.append((time.perf_counter() - started, value))
    return min(results)


def baresim(binary: str, condition: str, x: Any) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        numpy.save(Path(folder, "x.npy"), x)
        problem = Path(folder, "problem.toml")
        problem.write_text(
            f'minimize = "kl(q, p)"\nover = "simplex"\nsubject_to = ["{condition}"]\n'
            f'[data]\nx = {{ file = "x.npy" }}\np = "uniform({x.shape[-1]})"\n'
        )
        command = [binary, "solve", str(problem), "--json"]
        return timed(lambda: float(json.loads(subprocess.check_output(command))["value"]), 3)


def clarabel(x: Any) -> float:
    q = cvxpy.Variable(x.shape[1])
    objective = cvxpy.Minimize(-cvxpy.sum(cvxpy.entr(q)) + numpy.log(x.shape[1]))
    problem = cvxpy.Problem(objective, [cvxpy.sum(q) == 1, x @ q == 0.1])
    try:
        return float(problem.solve(solver="CLARABEL"))
    except cvxpy.SolverError:
        return float("inf")


def kl(q: Any) -> float:
    return float(rel_entr(numpy.maximum(q, 0), 1 / len(q)).sum())


def slsqp(margin: Margin, x: Any) -> float:
    conditions = [{"type": "ineq", "fun": margin, "args": (x,)}, {"type": "eq", "fun": lambda q: q.sum() - 1}]
    local = partial(minimize, kl, method="SLSQP", bounds=[(0, 1)] * len(x), constraints=conditions, tol=1e-9)
    ends = [local(start).x for start in numpy.random.default_rng(0).dirichlet(numpy.ones(len(x)), STARTS)]
    feasible = [q for q in ends if min(margin(q, x), -abs(q.sum() - 1)) >= -FEASIBLE]
    return min(map(kl, feasible), default=numpy.inf)


def pycma(margin: Margin, x: Any) -> float:
    def penalised(logits: Any) -> float:
        q = softmax(logits)
        return kl(q) + 10 * max(0.0, -margin(q, x))

    best, _ = cma.fmin2(penalised, numpy.zeros(len(x)), 1.0, {"verbose": -9, "seed": 1, "tolfun": 1e-7})
    return kl(softmax(best)) if margin(softmax(best), x) >= -FEASIBLE else numpy.inf


def report(name: str, own: tuple[float, float], peers: dict[str, tuple[float, float]]) -> None:
    best = min(value for _, value in [own, *peers.values()])

    def verdict(value: float) -> str:
        return "" if value <= best * (1 + TOLERANCE) else f", off by {value / best - 1:.2%}"

    cells = [f"baresim {own[0]:.3f} s{verdict(own[1])}"]
    for peer, (seconds, value) in peers.items():
        cells.append(f"{peer} {seconds / own[0]:.1f} times as long{verdict(value)}")
    print(f"{name}: " + "; ".join(cells))


def main(binary: str) -> None:
    random = numpy.random.default_rng(0)
    for size in (1000, 50_000):
        x = random.normal(size=(10, size))
        peers = {"Clarabel": timed(partial(clarabel, x), 2)}
        report(f"entropy balancing, K = {size}", baresim(binary, "x @ q == 0.1", x), peers)
    for name, (condition, margin) in NONCONVEX.items():
        for size in (10, 50):
            x = numpy.linspace(-2, 2, size) + random.normal(0, 0.1, size)
            peers = {peer.__name__: timed(partial(peer, margin, x), 1) for peer in (slsqp, pycma)}
            report(f"{name}, K = {size}", baresim(binary, condition, x), peers)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
