"""Collects the nodes and constants of an ONNX graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

ML = "ai.onnx.ml"
# Version 5 of ML removes the tree operators that skl2onnx writes, so one file cannot use both those and TreeEnsemble.
OPSETS = {"": 20, ML: 3}
FLOAT = TensorProto.FLOAT
DOUBLE = TensorProto.DOUBLE


class Builder:
    """Takes the names of new tensors from `names`. An input is the name of a tensor, or a constant."""

    def __init__(self, names: Iterator[str]) -> None:
        self.names = names
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.tolerance = 0.0  # A bound on the rounding error that the added steps put in a score.

    def add_constant(self, value: Any) -> str:
        """Add the array or number `value`, and return its name."""
        name = next(self.names)
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add_node(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Add the operator `op` on `inputs`, and return the name of the first of its `outputs`."""
        input_names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output_names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, input_names, output_names, **attributes))
        return output_names[0]


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    """Return a session for the ONNX file `content` that logs nothing."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options)
