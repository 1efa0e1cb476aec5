"""Compare the work of `baresim probability` with that of three methods of OpenTURNS.

    pip install openturns scipy
    python3 benches/rare_events.py target/release/baresim

Work is the squared relative error times the CPU seconds; less is better. The error is a method's own
standard error, or its actual error if that exceeds four of them. baresim's time is its whole process.
That of OpenTURNS excludes Python's start, and its limit states are compiled symbolic functions.
"""

from __future__ import annotations

import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openturns
from scipy import integrate, special, stats

PRECISION = 0.001
BLOCK_SIZE = 10_000
MAX_Z_SCORE = 4.0


@dataclass
class Event:
    name: str
    dimension: int
    # The event in baresim's language, and a limit state of x0, x1, ... that is positive on it.
    constraint: str
    limit_state: str
    probability: float
    distribution: str = "normal"


def join_terms(template: str, count: int, separator: str) -> str:
    return separator.join(template.format(index) for index in range(count))


def integrate_normal(function: Callable[[float], float]) -> float:
    return float(integrate.quad(lambda x: stats.norm.pdf(x) * function(x), -12, 12, epsabs=0, limit=200)[0])


def list_events() -> list[Event]:
    tail = stats.norm.sf
    factor_terms = ",".join(f"0.6*x0+0.8*x{index}" for index in range(1, 11))
    return [
        Event("half-space", 9, "sum(x) >= 15", join_terms("x{}", 9, "+") + "-15", tail(5)),
        Event(
            "parabola", 2, "x[0] >= 3 + x[1] ** 2 / 5", "x0-3-x1^2/5",
            integrate_normal(lambda x: tail(3 + x * x / 5)),
        ),
        Event(
            "product", 2, "x[0] * x[1] >= 12", "x0*x1-12",
            integrate.quad(special.k0, 12, 99, epsabs=0)[0] / math.pi,
        ),
        Event("four corners", 2, "all(abs(x) >= 3)", "min(abs(x0),abs(x1))-3", (2 * tail(3)) ** 2),
        Event("any of 100", 100, "max(x) >= 6", f"max({join_terms('x{}', 100, ',')})-6", 100 * tail(6)),
        Event(
            "all of 10, correlated", 11, "0.6 * x[0] + 0.8 * x[1:] >= 3", f"min({factor_terms})-3",
            integrate_normal(lambda x: tail((3 - 0.6 * x) / 0.8) ** 10),
        ),
        Event(
            "3 of 30", 30, "count(x >= 3) >= 3", join_terms("(x{}>=3)", 30, "+") + "-2.5",
            stats.binom.sf(2, 30, tail(3)),
        ),
        Event("sphere", 50, "sum(x ** 2) >= 130", join_terms("x{}^2", 50, "+") + "-130", stats.chi2.sf(130, 50)),
        Event(
            "sum of exponentials", 20, "sum(x) >= 60", join_terms("x{}", 20, "+") + "-60",
            stats.gamma.sf(60, 20), "exponential",
        ),
    ]  # fmt: skip


def compute_work(event: Event, probability: float, relative_error: float, seconds: float) -> float:
    if not probability > 0 or not relative_error > 0:
        return math.inf
    actual_error = abs(math.log(probability / event.probability))
    error = actual_error if actual_error > MAX_Z_SCORE * relative_error else relative_error
    return error * error * seconds


def measure_baresim(binary: str, event: Event, directory: Path) -> float:
    parameters = "mean = 0, std = 1" if event.distribution == "normal" else "rate = 1"
    path = directory / "event.toml"
    path.write_text(
        f'subject_to = ["{event.constraint}"]\n[random]\n'
        f'x = {{ distribution = "{event.distribution}", {parameters}, shape = {event.dimension} }}\n'
    )
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [binary, "probability", str(path), "--precision", str(PRECISION), "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    return compute_work(event, result["probability"] or 0, result["std_error"] or 0, seconds)


def limit_samples(algorithm: Any, sample_count: int) -> Any:
    algorithm.setBlockSize(BLOCK_SIZE)
    algorithm.setMaximumOuterSampling(sample_count // BLOCK_SIZE)
    algorithm.setMaximumCoefficientOfVariation(0.0)
    return algorithm


def create_form_sampling(failure: Any) -> Any:
    solver = openturns.AbdoRackwitz()
    # The gradient of a symmetric limit state is 0 at the mean.
    solver.setStartingPoint([x + 0.1 for x in failure.getAntecedent().getDistribution().getMean()])
    form = openturns.FORM(solver, failure)
    form.run()
    return limit_samples(openturns.PostAnalyticalImportanceSampling(form.getResult()), 5 * BLOCK_SIZE)


METHODS: dict[str, Callable[[Any], Any]] = {
    "FORM + sampling": create_form_sampling,
    "subset sampling": lambda failure: limit_samples(openturns.SubsetSampling(failure), BLOCK_SIZE),
    "cross-entropy": lambda failure: limit_samples(
        openturns.StandardSpaceCrossEntropyImportanceSampling(failure), BLOCK_SIZE
    ),
}


def measure_openturns(create_algorithm: Callable[[Any], Any], event: Event) -> float:
    marginal = openturns.Normal() if event.distribution == "normal" else openturns.Exponential()
    inputs = openturns.RandomVector(openturns.JointDistribution([marginal] * event.dimension))
    function = openturns.SymbolicFunction([f"x{k}" for k in range(event.dimension)], [event.limit_state])
    failure = openturns.ThresholdEvent(openturns.CompositeRandomVector(function, inputs), openturns.Greater(), 0)
    openturns.RandomGenerator.SetSeed(0)
    start_seconds = time.process_time()
    try:
        algorithm = create_algorithm(failure)
        algorithm.run()
    except (RuntimeError, TypeError, ValueError):
        return math.inf
    result, seconds = algorithm.getResult(), time.process_time() - start_seconds
    return compute_work(event, result.getProbabilityEstimate(), result.getCoefficientOfVariation(), seconds)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    openturns.Log.Show(openturns.Log.NONE)
    openturns.TBB.Disable()
    print(f"| event | baresim | {' | '.join(METHODS)} | ratio |\n|{' --- |' * (len(METHODS) + 3)}")
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        for event in list_events():
            work = measure_baresim(sys.argv[1], event, Path(directory))
            peer_works = [measure_openturns(create_algorithm, event) for create_algorithm in METHODS.values()]
            ratios.append(min(peer_works) / work)
            cells = " | ".join(f"{x:.1e}" if math.isfinite(x) else "none" for x in [work, *peer_works])
            print(f"| {event.name} | {cells} | {ratios[-1]:.3g} |", flush=True)
    print(f"\nThe median ratio is {statistics.median(ratios):.3g}, and the least is {min(ratios):.3g}.")


if __name__ == "__main__":
    main()
