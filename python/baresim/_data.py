"""Converts Python, NumPy, pandas and SciPy values to the library's data."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _native


def is_pandas(value: object, type_name: str) -> bool:
    """Whether `value` is a pandas `Series` or `DataFrame`, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, type_name))


def convert_value(value: Any, argument: str) -> _native.Data:
    """Converts one constant. `argument` names it in an error."""
    if isinstance(value, str):
        return _native.Data.from_expression(value)
    if isinstance(value, (int, float)):
        return _native.Data.from_number(value)
    if isinstance(value, Mapping):
        if not {"by", "values"} <= value.keys() <= {"by", "values", "missing"}:
            raise ValueError(f"{argument}: a mapping must have the keys 'by' and 'values', got {list(value)}")
        by = [value["by"]] if isinstance(value["by"], str) else value["by"]
        return convert_targets(by, value["values"].items(), argument, keeps_missing="missing" in value)
    if hasattr(value, "tocoo"):
        matrix = value.tocoo()
        if matrix.ndim != 2:
            return convert_value(matrix.toarray(), argument)
        rows, columns = (np.ascontiguousarray(axis, np.int64) for axis in (matrix.row, matrix.col))
        return _native.Data.from_sparse(matrix.shape, rows, columns, convert_numbers(matrix.data, argument))
    if is_pandas(value, "DataFrame"):
        return _native.Data.from_array(convert_numbers(value, argument)).with_names([str(n) for n in value.columns])
    if has_labels(value):
        return _native.Data.from_labels(convert_labels(value))
    array = _to_array(value, argument)
    if array.dtype.kind == "b" and array.ndim == 1:
        return _native.Data.from_mask(array.tobytes())
    array = convert_numbers(value if is_pandas(value, "Series") else array, argument)
    return _native.Data.from_array(array) if array.ndim else _native.Data.from_number(float(array))


def is_target_series(series: Any, data: Mapping[str, Any]) -> bool:
    """Whether `series` holds targets: its index is named after columns of `data`, and is not their own index."""
    columns = [data.get(name) for name in series.index.names]
    is_own_index = any(series.index.equals(getattr(column, "index", None)) for column in columns)
    return all(column is not None for column in columns) and not is_own_index


def has_labels(value: Any) -> bool:
    """Whether `value` is a column of text or of categories."""
    if getattr(getattr(value, "dtype", None), "kind", "O") not in "OUST" or np.isscalar(value):
        return False
    if is_pandas(value, "Series") and value.dtype.name == "category":
        return True
    is_column = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 1
    return is_column and any(isinstance(entry, str) for entry in value)


def convert_labels(column: Any) -> list[str | None]:
    """The text of each entry, or None where it is missing."""
    if is_pandas(column, "Series"):
        codes, levels = column.factorize()
        texts = [*map(_format_label, levels), None]
        return [texts[code] for code in codes.tolist()]
    return [None if _is_missing(entry) else _format_label(entry) for entry in column]


def convert_numbers(value: Any, argument: str) -> np.ndarray[Any, np.dtype[np.float64]]:
    """`value` as a C-contiguous array of float64, which is a copy only if it has to be."""
    try:
        if is_pandas(value, "Series") or is_pandas(value, "DataFrame"):
            value = value.to_numpy(na_value=np.nan, dtype=np.float64) if _has_nullable_type(value) else value.to_numpy()
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError(f"got {'None' if value is None else array.dtype}")
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument}: expected real numbers: {error}") from None


def _has_nullable_type(table: Any) -> bool:
    dtypes = table.dtypes if table.ndim == 2 else [table.dtype]
    return any(not isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def _to_array(value: Any, argument: str) -> Any:
    if value is None:
        raise ValueError(f"{argument}: expected real numbers, got None")
    try:
        return value if np.ma.isMaskedArray(value) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument}: {error}") from None


def _is_missing(label: object) -> bool:
    return label is None or isinstance(label, float) and math.isnan(label)


def _format_label(label: object) -> str:
    # A column of codes with gaps has the type float in pandas.
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def convert_targets(
    by: Iterable[str], items: Iterable[tuple[Any, Any]], argument: str, keeps_missing: bool = False
) -> _native.Data:
    """Converts pairs of a level, or a tuple of levels, of the columns `by` and a target."""
    pairs = list(items)
    keys = [convert_labels(key if isinstance(key, tuple) else [key]) for key, _ in pairs]
    levels = [["missing" if level is None else level for level in key] for key in keys]
    values = convert_numbers([value for _, value in pairs], argument).tolist()
    return _native.Data.from_targets(list(by), list(zip(levels, values, strict=True)), keeps_missing)
