"""Writes a model's graph as an ONNX file. It computes in double precision, as the model does."""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import Any

import numpy as np
import pandas as pd
from onnx import TensorProto, helper

from mogecash.data.column import Column
from mogecash.data.schema import Feature, read_numbers
from mogecash.models.export import cells, onnx_cells, onnx_steps
from mogecash.models.export.categories import CategoryLookup
from mogecash.models.export.graph import Graph
from mogecash.models.export.nodes import Node
from mogecash.models.export.onnx_builder import DOUBLE, FLOAT, OPSETS, Builder, open_session
from mogecash.utils.errors import InputError, format_exception
from mogecash.utils.expressions import FORMULA_EPSILON

INPUT_TYPE = np.float32
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "**": "Pow", "negative": "Neg"} | {
    name: name.title() for name in ("abs", "exp", "sqrt", "tanh", "floor", "min", "max")
}
_COMPARISONS = {
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "==": "Equal",
    "blank": "IsNaN",
}


def write_graph(graph: Graph) -> tuple[bytes, float]:
    """Return the ONNX file for `graph`, and the distance from the threshold within which it gives no decision."""
    translator = Translator(graph.features)
    translator.translate_node(graph.margin)  # Its steps determine the tolerance.
    tolerance = max(graph.tolerance, translator.tolerance)
    outputs = graph.build_outputs(tolerance)
    score, probability, is_favorable = (
        translator.add_node("Reshape", translator.concatenate_nodes((node,)), np.array([-1]))
        for node in (outputs.score, outputs.probability, outputs.is_favorable)
    )
    prediction: Any = np.array([""], object)
    for value, label in enumerate(graph.labels):
        has_label = translator.add_node("Equal", is_favorable, float(value))
        prediction = translator.add_node("Where", has_label, np.array([label], object), prediction)
    for tensor, name in zip((score, probability, prediction), cells.OUTPUTS, strict=True):
        translator.nodes.append(helper.make_node("Identity", [tensor], [name]))

    input_types = [
        TensorProto.STRING if cells.is_text_input(feature) else FLOAT for feature in graph.features
    ]
    input_infos = [
        helper.make_tensor_value_info(name, input_type, ["rows", 1])
        for name, input_type in zip(translator.input_names.values(), input_types, strict=True)
    ]
    output_infos = [
        helper.make_tensor_value_info(name, output_type, ["rows"])
        for name, output_type in zip(cells.OUTPUTS, (DOUBLE, DOUBLE, TensorProto.STRING), strict=True)
    ]
    model = helper.make_model(
        helper.make_graph(translator.nodes, "model", input_infos, output_infos, translator.constants),
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in OPSETS.items()],
        ir_version=9,
        producer_name="mogecash",
    )
    return model.SerializeToString(), tolerance


def run_file(content: bytes, table: pd.DataFrame) -> pd.DataFrame:
    """Return the OUTPUTS that the ONNX file `content` gives for `table`, whose columns are its inputs in order."""
    try:
        session = open_session(content)
        feed = {
            info.name: column.to_numpy(object if info.type == "tensor(string)" else INPUT_TYPE)[:, None]
            for info, (_, column) in zip(session.get_inputs(), table.items(), strict=True)
        }
        results = session.run(None, feed)
    except Exception as error:  # Its errors share no other base.
        raise InputError(f"onnxruntime cannot run it ({format_exception(error)})") from None
    return pd.DataFrame(dict(zip(cells.OUTPUTS, results, strict=True)))


class Translator(Builder):
    """Translates nodes to tensors of shape [rows, 1], from one input for each of `features`."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.input_names = cells.assign_onnx_names(features)
        reserved_names = set(self.input_names.values())
        super().__init__(f"_{number}" for number in count() if f"_{number}" not in reserved_names)
        self._features = {feature.name: feature for feature in features}
        self._tensors: dict[Node | tuple[Node, ...], str] = {}

    def translate_node(self, node: Node) -> str:
        """Return the tensor of `node`. That of a constant is a scalar."""
        if node not in self._tensors:
            self._tensors[node] = self._translate_uncached(node)
        return self._tensors[node]

    def concatenate_nodes(self, nodes: tuple[Node, ...]) -> str:
        """Return `nodes` as a matrix. Runs of one operation are done at once, since each operator costs time."""
        if nodes not in self._tensors:
            parts = [self._concatenate_run(run) for run in _split_runs(nodes)]
            self._tensors[nodes] = parts[0] if len(parts) == 1 else self.add_node("Concat", *parts, axis=1)
        return self._tensors[nodes]

    def _concatenate_run(self, nodes: tuple[Node, ...]) -> str:
        first = nodes[0]
        if first.op == "constant":
            row_count = self.add_node("Shape", next(iter(self.input_names.values())), end=1)
            shape = self.add_node("Concat", row_count, np.array([1]), axis=0)
            return self.add_node("Expand", np.array([[node.data for node in nodes]]), shape)
        if len(nodes) == 1:
            return self.translate_node(first)
        if first.op == "output":
            indices = np.array([node.data for node in nodes])
            return self.add_node("Gather", self.translate_node(first.args[0]), indices, axis=1)
        return self._apply_operation(
            first.op, *map(self._concatenate_operands, zip(*(node.args for node in nodes), strict=True))
        )

    def _concatenate_operands(self, nodes: tuple[Node, ...]) -> Any:
        if all(node.op == "constant" for node in nodes):
            return np.array([node.data for node in nodes])
        indices = {node: index for index, node in enumerate(dict.fromkeys(nodes))}
        matrix = self.concatenate_nodes(tuple(indices))
        if len(indices) == len(nodes):
            return matrix
        return self.add_node("Gather", matrix, np.array([indices[node] for node in nodes]), axis=1)

    def _translate_uncached(self, node: Node) -> str:
        match node.op:
            case "constant":
                return self.add_constant(node.data)
            case "number_cell" | "category_cell" | "date_cell":
                return self._translate_cell(node)
            case "output":
                return self.add_node(
                    "Gather", self.translate_node(node.args[0]), np.array([node.data]), axis=1
                )
            case "sum":
                weights, intercept = node.data
                return self.add_node(
                    "Gemm", self.concatenate_nodes(node.args), weights[:, None], np.array([intercept])
                )
            case "trees":
                return onnx_steps.add_trees(self, self.concatenate_nodes(node.args), node.data)
            case "forest":
                return onnx_steps.add_forest(self, self.concatenate_nodes(node.args), node.data)
            case "transform" | "learner":
                is_learner = node.op == "learner"
                return onnx_steps.add_step(
                    self, self.concatenate_nodes(node.args), len(node.args), node.data, is_learner
                )
        return self._apply_operation(node.op, *map(self.translate_node, node.args))

    def _translate_cell(self, node: Node) -> str:
        """Return the tensor of `node`, which parses one input."""
        input_name = self.input_names[node.data.name]
        if node.op == "number_cell":
            number = self.add_node("Cast", input_name, to=DOUBLE)
            return self.add_node("Where", self.add_node("IsInf", number), np.nan, number)
        if node.op == "date_cell":
            return onnx_cells.parse_date(self, input_name, node.data)
        if cells.is_text_input(self._features[node.data.name]):
            return onnx_cells.parse_category(self, input_name, node.data)
        return self._map_number_to_code(node.data)

    def _map_number_to_code(self, lookup: CategoryLookup) -> str:
        """Return the codes of a protected column whose groups are numbers, and whose input is therefore a float."""
        feature = self._features[lookup.name]
        assert feature.value_format
        texts = [text for text in lookup.codes if not set(text).isdisjoint(cells.DIGITS)]
        numbers, _ = read_numbers(Column.from_text(texts), feature.name, feature.value_format)
        codes = (
            dict(zip(numbers.tolist(), map(lookup.codes.__getitem__, texts), strict=True))
            | lookup.number_codes
        )
        result: Any = lookup.other_code
        for number, code in codes.items():
            if not np.isnan(number):
                is_equal = self.add_node("Equal", self.input_names[lookup.name], INPUT_TYPE(number))
                result = self.add_node("Where", is_equal, code, result)
        return result

    def _apply_operation(self, op: str, *args: Any) -> str:
        """Return the tensor of the formula operation `op` on `args`. A Boolean result is 0 or 1."""
        if op in _OPERATORS:
            return self.add_node(_OPERATORS[op], *args)
        if op in _COMPARISONS:
            return self.add_node("Cast", self.add_node(_COMPARISONS[op], *args), to=DOUBLE)
        match op:
            case "!=":
                return self.add_node("Sub", 1.0, self._apply_operation("==", *args))
            case "not":
                return self._apply_operation("==", args[0], 0.0)
            case "and" | "or":
                indicators = (self._apply_operation("!=", value, 0.0) for value in args)
                return self.add_node("Mul" if op == "and" else "Max", *indicators)
        return self._apply_composite_operation(op, *args)

    def _apply_composite_operation(self, op: str, *args: Any) -> str:
        """Return the tensor of the numeric operation `op` on `args`, which takes several ONNX operators."""
        add = self.add_node
        first = args[0]
        match op:
            case "/":
                return add("Where", add("Equal", args[1], 0.0), np.nan, add("Div", *args))
            case "div":
                return add(
                    "Where", add("Greater", add("Abs", args[1]), FORMULA_EPSILON), add("Div", *args), 0.0
                )
            case "log":
                return add("Where", add("Greater", first, 0.0), add("Log", first), np.nan)
            case "sigmoid":  # The operator Sigmoid loses the relative precision of small results.
                return add("Reciprocal", add("Add", add("Exp", add("Neg", first)), 1.0))
            case "where":
                return add("Where", add("Equal", first, 0.0), args[2], args[1])
            case "fill":
                return add("Where", add("IsNaN", first), args[1], first)
            case "clip":
                return add("Min", add("Where", add("Greater", first, args[1]), first, args[1]), args[2])
        assert op == "single"
        return add("Cast", add("Cast", first, to=FLOAT), to=DOUBLE)


def _split_runs(nodes: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
    """Return `nodes` in runs that one operator can compute."""

    def get_run_key(node: Node) -> Any:
        if node.op == "output":
            return node.args
        return node.op if node.data is None or node.op == "constant" else object()

    return (tuple(run) for _, run in groupby(nodes, get_run_key))
