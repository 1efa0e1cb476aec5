"""Adapts a Python callable to the library's batch functions."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native

Function = Callable[[Any], Any]


class SignatureChangedError(Exception):
    """A constraint's first result has shown that it is boolean, or has several outputs."""


class FunctionAdapter:
    """A callable of a problem. A constraint counts as one number until its first result shows otherwise."""

    def __init__(self, function: Function, argument: str, is_vectorized: bool, is_constraint: bool) -> None:
        self.function = function
        self.argument = argument
        self.is_vectorized = is_vectorized
        self.is_signature_known = not is_constraint
        self.is_boolean = False
        self.output_count = 1
        self.evaluation_count = 0
        self.interrupt = threading.Event()

    def to_native(self) -> _native.Function:
        """The batch function, with the signature that is known so far."""
        declared_signature = (self.is_boolean, self.output_count)

        def evaluate_batch(buffer: bytearray, point_count: int) -> Any:
            # Other threads may still hold batches of the problem that is being abandoned.
            if (self.is_boolean, self.output_count) == declared_signature:
                values = self._evaluate(np.frombuffer(buffer).reshape(point_count, -1))
                if (self.is_boolean, self.output_count) == declared_signature:
                    return values
            raise SignatureChangedError

        return _native.Function(evaluate_batch, self.output_count)

    def _evaluate(self, points: Any) -> Any:
        self.evaluation_count += len(points)
        values = np.asarray(self.function(points) if self.is_vectorized else list(map(self._call_on_point, points)))
        if values.dtype.kind not in "biuf" or values.ndim > 2 or values.shape[:1] != points.shape[:1]:
            expected = f"one number for each of the {len(points)} rows" if self.is_vectorized else "a number"
            shape = values.shape if self.is_vectorized else values.shape[1:]
            raise ValueError(f"{self.argument} must return {expected}, got {values.dtype} of shape {shape}")
        if not self.is_signature_known:
            self.is_signature_known = True
            self.is_boolean = values.dtype.kind == "b"
            self.output_count = values.size // len(points)
        if values.size != len(points) * self.output_count:
            actual = values.size // len(points)
            raise ValueError(f"{self.argument} must return {self.output_count} value(s) for each point, got {actual}")
        return np.ascontiguousarray(values, np.float64)

    def _call_on_point(self, point: Any) -> Any:
        if self.interrupt.is_set():
            raise KeyboardInterrupt
        return self.function(point)
