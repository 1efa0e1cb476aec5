"""`divergence`, `fit` and `prune`."""

import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

import baresim

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_divergence_of_frames_finds_the_column_that_differs():
    rng = np.random.default_rng(0)
    a, b = (
        pd.DataFrame({"x": rng.normal(size=600), "sex": rng.choice(["f", "m"], 600, p=[p, 1 - p])}) for p in (0.5, 0.8)
    )
    result = baresim.divergence(a, b, kind="tv").to_dict()
    assert abs(result["tv"]["value"] - 0.3) < 4 * result["tv"]["std_error"]


def test_fit_recovers_a_named_parameter_and_draws_new_rows():
    lifetimes = pd.Series(np.random.default_rng(0).exponential(0.5, 1000))
    fit = baresim.fit(lifetimes, "exponential(rate)", bounds={"rate": (0.1, None)})
    assert fit.parameters[0] == pytest.approx(2, rel=0.1)
    assert fit.sample(2000).to_numpy().mean() == pytest.approx(0.5, rel=0.15)
    assert pickle.loads(pickle.dumps(fit)).status == fit.status


def test_prune_removes_the_weights_of_noise_features(tmp_path):
    rng = np.random.default_rng(0)
    weights = (np.eye(8, 2) + 0.01 * rng.normal(size=(8, 2))).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "w", "b"], ["y"])],
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 8])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.zeros(2, np.float32), "b")],
    )
    path = tmp_path / "model.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    images = rng.normal(size=(1200, 8))
    arguments = {"images": images, "labels": images[:, :2].argmax(1), "max_loss": 3}
    pruned = onnx.load_from_string(baresim.prune(path, **arguments).onnx)
    assert np.count_nonzero(numpy_helper.to_array(pruned.graph.initializer[0])) <= 8
    with pytest.raises(ValueError, match="already exists"):
        baresim.prune(path, output=path, **arguments)
