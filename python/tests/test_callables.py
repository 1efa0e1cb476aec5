"""Python callables as objectives, constraints and events."""

import signal
import threading
import time
import traceback

import numpy as np
import pytest
import scipy.stats

import baresim

PLANE = {"over": "reals", "size": 2}


def compute_distance(x):
    return np.hypot(x[..., 0] - 0.1, x[..., 1])


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    "constraint",
    [
        lambda x: (x**2).sum(-1) >= 1,
        lambda x: (x**2).sum(-1) - 1,
        lambda x: np.stack([(x**2).sum(-1) - 1, x[..., 0] + 5], -1),
    ],
    ids=["membership", "margin", "two_margins"],
)
def test_each_kind_of_constraint_reaches_the_optimum(constraint, vectorized):
    solution = baresim.minimize(compute_distance, subject_to=constraint, vectorized=vectorized, **PLANE)
    assert solution.value == pytest.approx(0.9, abs=1e-5) and not solution.proved


def test_max_evaluations_caps_the_points_and_the_result_counts_them():
    counts = {"objective": 0, "constraint": 0}

    def count(name, function):
        def evaluate(x):
            counts[name] += len(x)
            return function(x)

        return evaluate

    constraint = count("constraint", lambda x: x[:, 0] >= 1)
    solution = baresim.minimize(
        count("objective", compute_distance), subject_to=constraint, vectorized=True, max_evaluations=300, **PLANE
    )
    assert 0 < max(counts.values()) <= solution.evaluations <= 300


def test_exception_reaches_the_caller_with_its_traceback():
    def run_simulator(x):
        raise ZeroDivisionError("in the simulator")

    with pytest.raises(ZeroDivisionError, match="in the simulator") as failure:
        baresim.minimize(run_simulator, **PLANE)
    assert "run_simulator" in "".join(traceback.format_tb(failure.tb))
    assert baresim.minimize(compute_distance, **PLANE).status == "solved"


@pytest.mark.parametrize("function", [lambda x: None, lambda x: x.sum(), lambda x: x])
def test_wrong_result_names_the_argument(function):
    with pytest.raises(ValueError, match="minimize must return"):
        baresim.minimize(function, vectorized=True, **PLANE)


@pytest.mark.parametrize("objective", ["sum(q ** 2 - cos(9 * q))", lambda x: time.sleep(0.01) or x @ x])
def test_interrupt_stops_a_run(objective):
    # The timer's thread runs only if the GIL is released.
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        baresim.minimize(objective, over="reals", size=200, no_sharpen=True, effort=1e6)


def test_progress_reaches_a_callback():
    reports = []
    keywords = {"no_sharpen": True, "effort": 1e6, "time_limit": 1.5, "progress": reports.append}
    baresim.minimize("sum(q ** 2 - cos(9 * q))", over="reals", size=5, **keywords)
    assert reports and isinstance(reports[-1].phase, str)


def test_callable_event_gets_the_draws_in_their_own_units():
    random = {"load": {"distribution": "normal", "mean": 100, "std": 10}}
    result = baresim.probability(lambda x: x[:, 0] - 150, random=random, vectorized=True)
    assert abs(np.log(result.probability) - scipy.stats.norm.logsf(5)) < 5 * result.std_error
