"""Converts trees, kernels, neighbors and scikit-learn's other steps to ONNX nodes over a feature matrix."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.base import is_classifier
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC

from mogecash.learners.proxies import Decorrelate
from mogecash.models.export.graph import SINGLE_TOLERANCE
from mogecash.models.export.onnx_builder import DOUBLE, FLOAT, ML, OPSETS, Builder, open_session
from mogecash.models.trees import SplitNode, Tree, list_leaves
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

_ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "exp": "Exp"}
_SUM_PARTS = 3
_FLOAT32_MANTISSA_BITS = 23
_MIN_SQUARED_DISTANCE = 1e-30


class _TreeNode(NamedTuple):
    """One node of a TreeEnsembleRegressor. The defaults are those of a leaf."""

    tree_id: int
    node_id: int
    feature: int = 0
    mode: str = "LEAF"
    true_id: int = 0
    false_id: int = 0
    missing_is_true: int = 0
    threshold: float = 0.0


def add_forest(builder: Builder, matrix: str, trees: Sequence[Tree]) -> str:
    """Add the sum of `trees` over `matrix`, in double precision and from the first tree to the last."""
    leaves = [list_leaves(tree) for tree in trees]
    targets = [
        [(tree_index, index)] for tree_index, values in enumerate(leaves) for index in range(len(values))
    ]
    leaf_indices = builder.add_node(
        "Cast", _add_ensemble(builder, matrix, trees, targets), to=TensorProto.INT64
    )
    offsets = np.cumsum([0, *map(len, leaves[:-1])])
    values = builder.add_node(
        "Gather", np.concatenate(leaves), builder.add_node("Add", leaf_indices, offsets)
    )
    return builder.add_node("Gather", builder.add_node("CumSum", values, np.array(1)), np.array([-1]), axis=1)


def add_trees(builder: Builder, matrix: str, trees: Sequence[Tree]) -> str:
    """Add the sum of `trees` over `matrix`, in double precision and in any order.

    The operator's output has single precision, so each leaf is split into parts whose sums it holds exactly.
    """
    leaves = [list_leaves(tree) for tree in trees]
    remainders = np.concatenate(leaves)
    bound = sum(max(map(abs, values)) for values in leaves) or 1.0
    parts = []
    for _ in range(_SUM_PARTS - 1):
        quantum = 2.0 ** (math.ceil(math.log2(bound)) - _FLOAT32_MANTISSA_BITS)
        parts.append(np.round(remainders / quantum) * quantum)
        remainders = remainders - parts[-1]
        bound = quantum * len(trees)
    targets = [list(enumerate(row)) for row in np.column_stack([*parts, remainders]).tolist()]
    sums = builder.add_node("Cast", _add_ensemble(builder, matrix, trees, targets), to=DOUBLE)
    return builder.add_node("MatMul", sums, np.ones((_SUM_PARTS, 1)))


def _add_ensemble(
    builder: Builder, matrix: str, trees: Sequence[Tree], targets: Sequence[Sequence[tuple[int, Any]]]
) -> str:
    """Add a TreeEnsembleRegressor. For each leaf in order, `targets` lists output columns and their weights."""
    nodes = [node for tree_id, tree in enumerate(trees) for node in _flatten_tree(tree, tree_id, count())]
    leaves = [node for node in nodes if node.mode == "LEAF"]
    entries = [
        (leaf.tree_id, leaf.node_id, target_id, weight)
        for leaf, leaf_targets in zip(leaves, targets, strict=True)
        for target_id, weight in leaf_targets
    ]
    tree_ids, node_ids, target_ids, weights = zip(*entries, strict=True)
    return builder.add_node(
        "TreeEnsembleRegressor",
        matrix,
        domain=ML,
        n_targets=max(target_ids) + 1,
        nodes_treeids=[node.tree_id for node in nodes],
        nodes_nodeids=[node.node_id for node in nodes],
        nodes_featureids=[node.feature for node in nodes],
        nodes_modes=[node.mode for node in nodes],
        nodes_truenodeids=[node.true_id for node in nodes],
        nodes_falsenodeids=[node.false_id for node in nodes],
        nodes_missing_value_tracks_true=[node.missing_is_true for node in nodes],
        nodes_values_as_tensor=numpy_helper.from_array(np.array([node.threshold for node in nodes])),
        target_treeids=tree_ids,
        target_nodeids=node_ids,
        target_ids=target_ids,
        target_weights_as_tensor=numpy_helper.from_array(np.array(weights, float)),
    )


def _flatten_tree(tree: Tree, tree_id: int, node_ids: Iterator[int]) -> list[_TreeNode]:
    """Return the nodes of `tree` in preorder, numbered from `node_ids`."""
    if not isinstance(tree, SplitNode):
        return [_TreeNode(tree_id, next(node_ids))]
    # A set of categories becomes a chain of equality tests that share their left child.
    mode = "BRANCH_EQ" if isinstance(tree.condition, tuple) else "BRANCH_LEQ"
    thresholds = tree.condition if isinstance(tree.condition, tuple) else (tree.condition,)
    branch_ids = [next(node_ids) for _ in thresholds]
    left_nodes = _flatten_tree(tree.left, tree_id, node_ids)
    right_nodes = _flatten_tree(tree.right, tree_id, node_ids)
    true_id = left_nodes[0].node_id
    false_ids = [*branch_ids[1:], right_nodes[0].node_id]
    missing_is_true = int(tree.missing_goes_left)
    branches = [
        _TreeNode(tree_id, node_id, tree.feature, mode, true_id, false_id, missing_is_true, float(threshold))
        for node_id, false_id, threshold in zip(branch_ids, false_ids, thresholds, strict=True)
    ]
    return [*branches, *left_nodes, *right_nodes]


def add_step(builder: Builder, matrix: str, width: int, estimator: Any, is_learner: bool) -> str:
    """Add `estimator` over `matrix` of `width` columns: a transformer's outputs, a score, or an SVC's margin."""
    converter = _CONVERTERS.get(type(estimator))
    output = converter(builder, matrix, estimator) if converter else None
    return output or _add_converted(builder, matrix, width, estimator, is_learner)


def _add_decorrelation(builder: Builder, matrix: str, step: Any) -> str:
    directions = step.directions_.astype(float)
    coordinates = builder.add_node("MatMul", matrix, step.strength * directions)
    return builder.add_node("Sub", matrix, builder.add_node("MatMul", coordinates, directions.T))


def _add_nystroem(builder: Builder, matrix: str, step: Any) -> str | None:
    if step.kernel != "rbf":
        return None
    gamma = step.gamma or 1 / step.components_.shape[1]
    kernel = _add_kernel(builder, matrix, step.components_, "rbf", gamma)
    return builder.add_node("MatMul", kernel, step.normalization_.T.astype(float))


def _add_svc(builder: Builder, matrix: str, svc: Any) -> str:
    kernel = _add_kernel(builder, matrix, svc.support_vectors_, svc.kernel, svc._gamma, svc.coef0, svc.degree)
    return builder.add_node("Gemm", kernel, svc.dual_coef_.T, svc.intercept_)


def _add_mlp(builder: Builder, matrix: str, learner: Any) -> str:
    hidden_layer_count = len(learner.coefs_) - 1
    activations = [learner.activation] * hidden_layer_count + [learner.out_activation_]
    for weights, intercepts, activation in zip(learner.coefs_, learner.intercepts_, activations, strict=True):
        sums = builder.add_node("Gemm", matrix, weights.astype(float), intercepts.astype(float))
        matrix = builder.add_node(_ACTIVATIONS[activation], sums)
    return matrix


def _add_neighbors(builder: Builder, matrix: str, learner: Any) -> str | None:
    """Add the vote of `learner` as a loop over rows, since all the distances at once would not fit in memory."""
    if learner.effective_metric_ != "euclidean":
        return None
    is_distance_weighted = learner.weights == "distance"
    if is_distance_weighted:
        builder.tolerance = SINGLE_TOLERANCE  # The distance to a very near row loses digits by cancellation.
    body = Builder(builder.names)
    row = next(builder.names)
    row_matrix = body.add_node("Unsqueeze", row, np.array([0]))
    squared_distances = _add_squared_distances(body, row_matrix, learner._fit_X.astype(float))
    neighbor_count = np.array([learner.n_neighbors])
    nearest_distances = body.add_node(
        "TopK", squared_distances, neighbor_count, largest=0, sorted=0, outputs=2
    )
    nearest_indices = body.nodes[-1].output[1]
    labels = body.add_node("Gather", learner._y.astype(float), nearest_indices)
    exponent = -0.5 if is_distance_weighted else 0.0
    weights = body.add_node("Pow", body.add_node("Max", nearest_distances, _MIN_SQUARED_DISTANCE), exponent)
    positive_weight = body.add_node(
        "ReduceSum", body.add_node("Mul", labels, weights), np.array([1]), keepdims=0
    )
    total_weight = body.add_node("ReduceSum", weights, np.array([1]), keepdims=0)
    score = body.add_node("Div", positive_weight, total_weight)
    inputs = [helper.make_tensor_value_info(row, DOUBLE, [None])]
    outputs = [helper.make_tensor_value_info(score, DOUBLE, [None])]
    graph = helper.make_graph(body.nodes, "neighbours", inputs, outputs, body.constants)
    return builder.add_node("Scan", matrix, body=graph, num_scan_inputs=1)


# Double-precision conversions, by exact class. skl2onnx gets other classes, and any step for which one returns None.
_CONVERTERS: dict[type, Callable[[Builder, str, Any], str | None]] = {
    Decorrelate: _add_decorrelation,
    KNeighborsClassifier: _add_neighbors,
    MLPClassifier: _add_mlp,
    MLPRegressor: _add_mlp,
    Nystroem: _add_nystroem,
    SVC: _add_svc,
}


def _add_squared_distances(builder: Builder, matrix: str, points: Floats) -> str:
    """Add the squared Euclidean distance from each row of `matrix` to each of `points`."""
    point_terms = builder.add_node("Gemm", matrix, -2 * points.T, (points**2).sum(axis=1))
    return builder.add_node("Add", point_terms, builder.add_node("ReduceSumSquare", matrix, np.array([1])))


def _add_kernel(
    builder: Builder,
    matrix: str,
    points: Floats,
    kernel: str,
    gamma: float,
    offset: float = 0,
    degree: int = 1,
) -> str:
    """Add the "rbf", "poly" or "sigmoid" `kernel` between each row of `matrix` and each of `points`."""
    points = points.astype(float)
    if kernel == "rbf":
        squared_distances = _add_squared_distances(builder, matrix, points)
        return builder.add_node("Exp", builder.add_node("Mul", squared_distances, -float(gamma)))
    products = builder.add_node("Gemm", matrix, gamma * points.T, np.array([offset], float))
    return (
        builder.add_node("Pow", products, float(degree))
        if kernel == "poly"
        else builder.add_node("Tanh", products)
    )


def _add_converted(builder: Builder, matrix: str, width: int, estimator: Any, is_learner: bool) -> str:
    """Add `estimator` as skl2onnx converts it: in double precision if it can, else in single."""
    for dtype in np.float64, np.float32:
        model = _convert_estimator(estimator, np.zeros((1, width), dtype), is_learner)
        if model is not None:
            break
    else:
        raise InputError(f"the installed skl2onnx cannot convert its {type(estimator).__name__}")
    # Even for double input, skl2onnx keeps some coefficients and outputs in single precision.
    builder.tolerance = SINGLE_TOLERANCE
    graph = onnx.compose.add_prefix_graph(model.graph, f"{next(builder.names)}/")
    input_type = DOUBLE if dtype is np.float64 else FLOAT
    builder.nodes += [helper.make_node("Cast", [matrix], [graph.input[0].name], to=input_type), *graph.node]
    builder.constants += graph.initializer
    result = builder.add_node("Cast", graph.output[-1].name, to=DOUBLE)
    return builder.add_node("Gather", result, np.array([-1]), axis=1) if is_learner else result


def _convert_estimator(estimator: Any, sample: Floats, is_learner: bool) -> onnx.ModelProto | None:
    """Return `estimator` as an ONNX model that onnxruntime runs on `sample`, or None."""
    options = {"zipmap": False} if is_learner and is_classifier(estimator) else None
    try:
        with warnings.catch_warnings(action="ignore"):
            from skl2onnx import to_onnx

            model = to_onnx(estimator, sample, options=options, target_opset=OPSETS)
        open_session(model.SerializeToString()).run(None, {model.graph.input[0].name: sample})
    except Exception:  # It can fail in any way, and even on import, since it trails scikit-learn.
        return None
    return model
