"""Time the structures of docs/structures.md on synthetic data.

    python benches/structures.py BINARY DIRECTORY [--scale FACTOR] [--seed SEED] [--only NAME,...]

It writes each problem to DIRECTORY, solves it, and prints the solver's time, the CPU time and peak memory of the
process, and the result. Needs NumPy.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

SUMMARIZE_SCRIPT = """
import json, sys
result = json.load(sys.stdin)
json.dump({key: result[key] for key in ["status", "value", "proved", "gap", "seconds"]}, sys.stdout)
"""


@dataclass(frozen=True)
class Job:
    objective: str
    constraints: list[str]
    data: dict[str, Array]
    sense: str = "minimize"
    variables: dict[str, str] = field(default_factory=dict)


def draw_scenarios(rng: Generator, record_count: int) -> dict[str, Array]:
    """Two correlated, heavy-tailed returns with unequal prior weights."""
    market = rng.standard_t(6, record_count)
    prior = rng.gamma(8, size=record_count)
    return {
        "x": market,
        "y": 0.5 * market + rng.normal(size=record_count),
        "p": prior / prior.sum(),
    }


def draw_regimes(rng: Generator, record_count: int) -> dict[str, Array]:
    """A joint distribution on a square grid, with seven modes."""
    axis = np.linspace(-6, 6, round(record_count**0.5))
    x, y = (coordinates.ravel() for coordinates in np.meshgrid(axis, axis))
    modes = zip(rng.uniform(-4.5, 4.5, (7, 2)), rng.uniform(0.3, 1, 7), strict=True)
    density = 1e-9 + sum(
        weight * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.5)
        for (a, b), weight in modes
    )
    return {"x": x, "y": y, "p": density / np.sum(density)}


def draw_survey(rng: Generator, record_count: int) -> dict[str, Array]:
    """Design weights, three categorical columns, and the totals of a perturbed population."""
    design = rng.gamma(5, size=record_count)
    population = design * rng.uniform(0.7, 1.3, record_count)
    data = {"p": design / design.sum()}
    for name, level_count in [
        ("district", record_count // 40),
        ("age", 12),
        ("income", 5),
    ]:
        codes = rng.permutation(record_count) % level_count
        population = population * rng.uniform(0.9, 1.1, level_count)[codes]
        data[name] = codes.astype(np.float64)
    for name in ["district", "age", "income"]:
        data[f"{name}_shares"] = np.bincount(
            data[name].astype(np.int64), population / population.sum()
        )
    return data


def list_jobs(scale: float) -> Iterator[tuple[str, Callable[[Generator], Job]]]:
    """Yields the name of each job and a function that builds it."""

    def scale_count(count: int) -> int:
        return round(count * scale)

    def define(
        objective: str, *constraints: str, sense: str = "minimize"
    ) -> Callable[[Generator], Job]:
        return lambda rng: Job(
            objective,
            list(constraints),
            draw_scenarios(rng, scale_count(100_000)),
            sense,
        )

    margins = [
        f"totals(q, {name}) == {name}_shares" for name in ["district", "age", "income"]
    ]
    yield (
        "raking",
        lambda rng: Job("kl(q, p)", margins, draw_survey(rng, scale_count(200_000))),
    )
    bounded = [*margins, "0.7 * p <= q <= 1.35 * p"]
    yield (
        "bounded_calibration",
        lambda rng: Job(
            "pearson(q, p)", bounded, draw_survey(rng, scale_count(200_000))
        ),
    )
    yield (
        "one_mean",
        lambda rng: Job(
            "kl(q, p)",
            ["dot(x, q) >= 0.3"],
            draw_scenarios(rng, scale_count(1_000_000)),
        ),
    )
    yield "variance_cap", define("hellinger(q, p)", "variance(x, q) <= 0.8")
    yield "correlation_target", define("kl(q, p)", "correlation(x, y, q) == 0.2")
    yield (
        "regimes",
        lambda rng: Job(
            "kl(q, p)",
            ["covariance(x, y, q) == 9"],
            draw_regimes(rng, scale_count(4900)),
        ),
    )
    yield "cvar_cap", define("kl(q, p)", "cvar(x, q, 0.95) <= 2", "dot(y, q) == 0")
    yield "quantile_view", define("kl(q, p)", "quantile(x, q, 0.99) >= 4")
    yield (
        "worst_quantile",
        define("quantile(x, q, 0.95)", "pearson(q, p) <= 0.01", sense="maximize"),
    )
    yield (
        "worst_deviation",
        define("sqrt(variance(x, q))", "hellinger(q, p) <= 1e-5", sense="maximize"),
    )
    yield (
        "worst_sharpe_ratio",
        define("dot(x + 0.5, q) / sqrt(variance(x, q))", "kl(q, p) <= 0.001"),
    )
    yield (
        "weight_ratio",
        define(
            "sum((q - p)**2 / p)", "dot(y, q) == 0.3", "max(q / p) <= 2 * min(q / p)"
        ),
    )

    def build_regression(rng: Generator) -> Job:
        data = draw_scenarios(rng, scale_count(100_000))
        equations = ["dot(w, y - a - b * x) == 0", "dot(w, x * (y - a - b * x)) == 0"]
        variables = {
            "w": '{ over = "simplex", shape = "len(x)" }',
            "a": "{}",
            "b": "{}",
        }
        return Job(
            "b",
            ["-2 * sum(log(len(x) * w)) <= 3.841459", *equations],
            data,
            "maximize",
            variables,
        )

    def build_kernel_balancing(rng: Generator) -> Job:
        controls, treated = (
            rng.normal(size=(round(1000 * scale**0.5), 4)),
            rng.normal(0.3, 1, (200, 4)),
        )
        data = {
            "D": np.linalg.norm(controls[:, None] - controls, axis=2),
            "c": np.linalg.norm(controls[:, None] - treated, axis=2).mean(1),
        }
        return Job("2 * dot(c, q) - q @ D @ q", [], data)

    def build_portfolio(rng: Generator) -> Job:
        count = scale_count(10_000)
        returns = (
            rng.standard_t(4, (count, 40))
            + rng.normal(size=(count, 1))
            + np.linspace(0, 0.3, 40)
        )
        data = {
            "R": returns,
            "mean_return": returns.mean(0),
            "p": np.full(count, 1 / count),
        }
        return Job(
            "dot(mean_return, q)", ["cvar(-(R @ q), p, 0.95) <= 2.1"], data, "maximize"
        )

    yield "regression_interval", build_regression
    yield "kernel_balancing", build_kernel_balancing
    yield "cvar_portfolio", build_portfolio


def write_problem(build_job: Callable[[Generator], Job], seed: int, path: Path) -> None:
    job = build_job(np.random.default_rng(seed))
    lines = [
        f'{job.sense} = "{job.objective}"',
        f"subject_to = {json.dumps(job.constraints)}",
    ]
    if job.variables:
        lines += [
            "[variables]",
            *(f"{name} = {entry}" for name, entry in job.variables.items()),
        ]
    else:
        lines.append('over = "simplex"')
    lines.append("[data]")
    for name, values in job.data.items():
        data_path = path.with_name(f"{path.stem}.{name}.npy")
        np.save(data_path, values)
        lines.append(f'{name} = {{ file = "{data_path.name}" }}')
    path.write_text("\n".join(lines) + "\n")


def measure_solve(binary: str, path: Path) -> str:
    """Solves the problem at `path`, and formats the measurements."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [binary, "solve", str(path), "--json", "--time-limit", "20"], stdout=output
        )
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        # Only the scalar fields are parsed, which keeps this process small.
        fields = subprocess.run(
            [sys.executable, "-c", SUMMARIZE_SCRIPT],
            stdin=output,
            capture_output=True,
            check=True,
        )
    result = json.loads(fields.stdout)
    outcome = (
        "proved" if result["proved"] else f"{result['status']}, gap {result['gap']}"
    )
    times = f"{result['seconds']:7.3f} s  CPU {usage.ru_utime + usage.ru_stime:6.3f} s"
    return (
        f"{times}  {usage.ru_maxrss / 1024:5.0f} MB  {result['value']!s:24} {outcome}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary")
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="a factor on the size of the data"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--only", help="the names of the jobs to run, separated by commas"
    )
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    for name, build_job in list_jobs(arguments.scale):
        if arguments.only is None or name in arguments.only.split(","):
            path = arguments.directory / f"{name}.toml"
            # The solver inherits the peak memory of this process, so another one holds the data.
            writer = multiprocessing.get_context("fork").Process(
                target=write_problem, args=(build_job, arguments.seed, path)
            )
            writer.start()
            writer.join()
            print(f"{name:20} {measure_solve(arguments.binary, path)}", flush=True)


if __name__ == "__main__":
    main()
