"""`divergence`, `fit` and `prune`."""

from __future__ import annotations

import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack

import numpy as np

from . import _native
from ._commands import RunKeywords
from ._data import convert_labels, convert_numbers, has_labels, is_pandas
from ._progress import ProgressLine
from ._result import Result, StoredReport

T = TypeVar("T")
Bounds = tuple[float | None, float | None]
FilePath = str | os.PathLike[str]


class Fit(Result):
    """A fitted generator, with the keys of the JSON of `baresim fit`."""

    _generator: _native.Fit | None
    _column_names: list[Any] | None

    def sample(self, count: int, seed: int = 0) -> Any:
        """Draws `count` new rows: a data frame if the data were a frame or a series, and otherwise an array."""
        if self._generator is None:
            raise RuntimeError("a pickled fit keeps its results, but not its generator")
        levels = self._generator.levels
        rows = np.frombuffer(self._generator.draw_rows(count, seed)).reshape(count, len(levels))
        if self._column_names is None:
            return rows
        columns = zip(self._column_names, rows.T, levels, strict=True)
        return sys.modules["pandas"].DataFrame(
            {
                name: values if labels is None else np.array(labels)[values.astype(int)]
                for name, values, labels in columns
            }
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_generator": None}


def divergence(a: Any, b: Any, *, kind: str | Iterable[str] = (), **options: Unpack[RunKeywords]) -> Result:
    """Estimates the divergences `kind`, by default all, of the sample `a` from the sample `b`.

    A sample is an array with a row for each observation, a series or a data frame. It may have labels and gaps.
    """
    kinds = [kind] if isinstance(kind, str) else list(kind)
    columns = _convert_sample(a, "a"), _convert_sample(b, "b")
    text, notices = _run(lambda keywords: _native.compare_samples(*columns, kinds, keywords), options)
    return Result(_store_report(text, notices))


def fit(
    data: Any,
    generator: str | None = None,
    *,
    network: int | None = None,
    bounds: Sequence[Bounds] | Mapping[str, Bounds] = (),
    divergence: str = "js",
    **options: Unpack[RunKeywords],
) -> Fit:
    """Fits the expression `generator`, or a `network` of that width, to the sample `data` by minimum divergence."""
    source = generator if network is None else network
    if source is None or None not in (generator, network):
        raise ValueError("give exactly one of `generator` and `network`")
    named = [(name, *_fill_bounds(pair)) for name, pair in bounds.items()] if isinstance(bounds, Mapping) else []
    pairs = [] if isinstance(bounds, Mapping) else list(map(_fill_bounds, bounds))
    columns = _convert_sample(data, "data")
    native = _run(lambda keywords: _native.Fit(columns, source, divergence, pairs, named, keywords), options)
    result = Fit(_store_report(native.json, native.notices))
    is_labeled = is_pandas(data, "DataFrame") or is_pandas(data, "Series")
    result._generator, result._column_names = native, [name for name, _ in columns] if is_labeled else None
    return result


def prune(
    model: FilePath,
    *,
    images: Any,
    labels: Any,
    max_loss: float,
    output: FilePath | None = None,
    method: Literal["refit", "l1"] = "refit",
    validation: int | None = None,
    logits: str | None = None,
    **options: Unpack[RunKeywords],
) -> Result:
    """Removes dense weights from the ONNX classifier `model`, for at most `max_loss` points of accuracy.

    `images` and `labels` are two arrays or two paths; bytes are divided by 255. The result's `onnx` holds the pruned
    model, which is also written to `output`, a file that must not exist yet.
    """
    if output is not None and (Path(output).exists() or not Path(output).parent.is_dir()):
        raise ValueError(f"output: {output} already exists, or its directory does not")
    dataset = (images, labels)
    if not isinstance(images, (str, os.PathLike)):
        images, classes = np.asarray(images), convert_numbers(labels, "labels").ravel()
        if not np.all((classes >= 0) & (classes % 1 == 0)):
            raise ValueError("labels: each class must be a whole number from 0")
        scale = np.float32(255 if images.dtype == np.uint8 else 1)
        dataset = (np.ascontiguousarray(images, np.float32) / scale, classes.astype(int).tolist())
    settings, seed = (max_loss, method, validation), options.get("seed", 0)
    text, onnx = _run(lambda keywords: _native.prune_model(model, logits, dataset, settings, seed, keywords), options)
    if output is not None:
        Path(output).write_bytes(onnx)
    result = Result(_store_report(text, []))
    vars(result)["onnx"] = onnx
    return result


def _convert_sample(sample: Any, argument: str) -> list[tuple[str, Any]]:
    if is_pandas(sample, "DataFrame"):
        columns = list(sample.items())
    elif is_pandas(sample, "Series") or has_labels(sample):
        columns = [("1", sample)]
    else:
        array = convert_numbers(sample, argument)
        if array.ndim not in (1, 2):
            raise ValueError(f"{argument}: expected a row for each observation, got the shape {array.shape}")
        columns = list(enumerate(array.T if array.ndim == 2 else [array], 1))
    return [
        (str(name), convert_labels(values) if has_labels(values) else convert_numbers(values, f"{argument}[{name!r}]"))
        for name, values in columns
    ]


def _fill_bounds(pair: Bounds) -> tuple[float, float]:
    lower, upper = pair
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def _run(call: Callable[[dict[str, Any]], T], options: RunKeywords) -> T:
    line = ProgressLine(options.get("progress"))
    try:
        return call({**options, "progress": line.update})
    finally:
        line.clear()


def _store_report(json_text: str, notices: list[str]) -> StoredReport:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return StoredReport(json_text, json.dumps(json.loads(json_text), indent=2), "")
