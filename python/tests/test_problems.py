"""Problems stated by expressions, and their data."""

import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats

import baresim

EXAMPLES = Path(__file__).parents[2] / "examples"
DICE = {"over": "simplex", "subject_to": ["dot(face, q) >= target"]}
DICE_DATA = {"p": [1 / 6] * 6, "face": np.arange(1, 7), "target": 4.5}
DICE_MINIMUM = 0.17817837


def solve_dice(**keywords):
    return baresim.minimize("kl(q, p)", data=DICE_DATA, **DICE, **keywords)


@pytest.fixture
def survey():
    columns = {
        "region": ["north", "south", "south", "north", "south", None],
        "sex": pd.Categorical(["f", "m", "f", "m", "f", "f"]),
        "age": pd.array([20, 30, 40, 50, 60, 70], dtype="Int64"),
        "free text": [{}, [], None, "a", 1, 2.0],
        "income": [1.0, np.nan, 3.0, 4.0, 5.0, 6.0],
    }
    return pd.DataFrame(columns, index=pd.Index(list("abcdef"), name="id"))


def test_solution_has_the_keys_of_the_json():
    solution = solve_dice(let={"odds": "q / q[0]"})
    assert (solution.status, solution.proved) == ("solved", True)
    assert solution.value == pytest.approx(DICE_MINIMUM) and solution.bound == pytest.approx(DICE_MINIMUM)
    assert solution.minimizer @ np.arange(1, 7) == pytest.approx(4.5)
    assert solution.conditions[0]["binds"] and solution.let["odds"].shape == (6,)
    assert solution.to_dict()["minimizer"] == solution.minimizer.tolist()
    assert "gap" in dir(solution) and not hasattr(solution, "missing_key")


def test_file_gives_the_same_bits_as_keywords():
    assert baresim.Problem.from_file(EXAMPLES / "dice.toml").solve().value == solve_dice().value
    assert baresim.Problem.from_file(EXAMPLES / "dice.toml", set={"target": 7}).solve().status == "infeasible"


def test_reports_survive_pickling_and_escape_text():
    solution = solve_dice(let={"flag": "q[0] # <script>"})
    copy = pickle.loads(pickle.dumps(solution))
    assert (copy.value, copy.gap, repr(copy)) == (solution.value, solution.gap, repr(solution))
    assert copy._repr_html_().startswith("<iframe") and "<script>" not in copy.to_html()


def test_frame_gives_weights_by_index_and_matches_targets_by_label(survey):
    share = pd.Series({"m": 0.6, "f": 0.4}).rename_axis("sex")
    solution = baresim.minimize(
        "kl(q, uniform(len(age)))",
        over="simplex",
        subject_to=["totals(q, sex) == share", "dot(age, q) == 40"],
        data={**survey, "share": share},
    )
    weights = solution.minimizer
    assert weights.index.equals(survey.index)
    assert weights[survey.sex == "m"].sum() == pytest.approx(0.6) and weights @ survey.age == pytest.approx(40)


def test_missing_labels_form_a_level(survey):
    share = {"by": "region", "values": {"south": 0.3, "north": 0.5, None: 0.2}}
    data = {**survey, "share": share}
    solution = baresim.minimize("kl(q, 1 / 6)", over="simplex", subject_to="totals(q, region) == share", data=data)
    assert solution.minimizer["f"] == pytest.approx(0.2)


def test_series_in_another_order_is_aligned():
    target, weight = pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 10.0, "a": 1.0})
    solution = baresim.minimize(
        "sum((q - target * weight) ** 2)", over="reals", data={"target": target, "weight": weight}
    )
    assert solution.minimizer.to_dict() == pytest.approx({"a": 1, "b": 20})


@pytest.mark.parametrize("convert", [np.asfortranarray, np.ndarray.tolist, scipy.sparse.csr_array, pd.DataFrame])
def test_matrix_forms_agree(convert):
    data = {"A": convert(np.array([[2, 0], [1, 1], [0, 3]], dtype=np.int32)), "y": (2, 3, 6)}
    solution = baresim.minimize("sum((A @ q - y) ** 2)", over="reals", size=2, data=data)
    assert solution.minimizer == pytest.approx([1, 2])


def test_named_integer_variables_hold_whole_numbers():
    variables = {"lots": {"shape": 2, "type": "integer", "lower": 0}, "rest": {"lower": 0, "upper": None}}
    solution = baresim.maximize(
        "[5, 4] @ lots + rest / 10", variables=variables, subject_to="[6, 5] @ lots + rest <= 17"
    )
    assert solution.variables["lots"].tolist() == [2, 1] and solution.value == pytest.approx(14)


def test_range_sweep_and_bootstrap():
    ends = baresim.minimize("q[0]", over="simplex", subject_to="pearson(q, [0.5, 0.5]) <= 0.04", range=True)
    assert (ends.min.value, ends.max.value) == pytest.approx((0.4, 0.6))
    assert [s.value for s in solve_dice(sweep={"target": [3, 4.5]})] == pytest.approx([0, DICE_MINIMUM])
    assert solve_dice(observations=100, bootstrap=99).bootstrap["p_value"] == 0.01


def test_probability_and_estimate_are_within_their_errors():
    random = {"x": {"distribution": "gamma", "mean": 3, "std": 1, "shape": 2}}
    result = baresim.probability("sum(x) >= 20", random=random)
    assert abs(np.log(result.probability) - scipy.stats.gamma.logsf(60, 18)) < 5 * result.std_error
    estimate = baresim.estimate("kl(q, p)", data=DICE_DATA, **DICE)
    assert abs(estimate.value - DICE_MINIMUM) < 5 * estimate.std_error


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"subject_to": "helinger(q, p) <= 1"}, r"(?s)subject_to.*\^\^\^.*did you mean `hellinger`"),
        ({"over": "simplx"}, "did you mean `simplex`"),
        ({"data": {"p": [0.5, float("nan")]}}, "`p`.*entry 1 is NaN"),
        ({"data": {"p": [[1, 2], [3]]}}, r"data\['p'\]"),
        ({"data": {"p": [1j, 2]}}, r"data\['p'\]: expected real numbers"),
        ({"data": {"p": None}}, r"data\['p'\]"),
        ({"data": {"p": np.ones((2, 2, 2))}}, "at most 2 axes"),
        ({"subject_to": [True]}, r"subject_to\[0\]"),
        ({"size": 2.5}, "size"),
        ({"seed": -1}, "seed"),
        ({"time_limit": 0}, "time_limit"),
        ({"backend": "tpu"}, "backend"),
    ],
)
def test_invalid_input_raises_value_error(keywords, expected):
    with pytest.raises(ValueError, match=expected):
        baresim.minimize("kl(q, p)", **{"over": "simplex", "data": {"p": [0.5, 0.5]}, **keywords})


def test_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match="sede"):
        solve_dice(sede=1)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_process_can_solve():
    expected = solve_dice().value
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(solve_dice).get(timeout=60).value == expected
