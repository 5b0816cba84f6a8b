"""The components of the symbolic learner, against NumPy definitions, finite differences and scikit-learn.

The tests that call a kernel are marked slow, since the first call compiles it unless it is cached. They pass
the array types that `Trainer` passes, so that no second signature is compiled.
"""

from random import Random

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mogecash.learners.symbolic import functions as fn
from mogecash.learners.symbolic import kernels, training
from mogecash.learners.symbolic.head import LogisticHead
from mogecash.learners.symbolic.printing import format_tree
from mogecash.learners.symbolic.scaling import ColumnScaler
from mogecash.learners.symbolic.search import run_evolution
from mogecash.learners.symbolic.simplification import simplify_tree
from mogecash.learners.symbolic.training import Trainer
from mogecash.learners.symbolic.trees import compute_depth, make_tree
from mogecash.learners.symbolic.variation import TermGenerator
from mogecash.learners.training_data import TrainingData
from mogecash.utils.expressions import evaluate_formula

ROW_COUNT = 200
RNG = np.random.default_rng(0)
FEATURES = np.column_stack(
    [RNG.normal(50, 9, ROW_COUNT), RNG.normal(-3, 0.1, ROW_COUNT), RNG.normal(size=ROW_COUNT)]
)
FEATURES[:40, :2] = 50, -3  # Ties, for the comparisons.
SCALER = ColumnScaler(centers=np.array([50.0, -3, 0]), scales=np.array([9, 0.1, 1]))
COLUMNS = SCALER.standardize_columns(FEATURES)
# The real arguments of the functions below are A and B, and the boolean ones are P and Q.
A, B, C = COLUMNS
P = C > 0.25
Q = A > -0.5
LABELS = (RNG.random(ROW_COUNT) < expit(A * B + C)).astype(float)
UNIT_WEIGHTS = np.ones(ROW_COUNT)
TABLE = np.array([A, B, C, LABELS, UNIT_WEIGHTS], dtype=np.float32)
# The output of each function for the edge weights u and v.
DEFINITIONS = {
    fn.ADD: lambda u, v: u * A + v * B,
    fn.SUBTRACT: lambda u, v: u * A - v * B,
    fn.MULTIPLY: lambda u, v: u * A * v * B,
    fn.DIVIDE: lambda u, v: np.divide(u * A, v * B, out=np.zeros(ROW_COUNT), where=abs(v * B) > 0.001),
    fn.POWER: lambda u, v: (abs(u * A) + 0.001) ** (v * B),
    fn.WHERE: lambda u, v: np.where(P, u * A, v * B),
    fn.SQUARE: lambda u, v: (u * A) ** 2,
    fn.CUBE: lambda u, v: (u * A) ** 3,
    fn.EXP: lambda u, v: np.exp(u * A),
    fn.LOG: lambda u, v: np.log(abs(u * A) + 0.001),
    fn.SIGMOID: lambda u, v: expit(u * A),
    fn.TANH: lambda u, v: np.tanh(u * A),
    fn.SQRT: lambda u, v: np.sqrt(abs(u * A)),
    fn.GAUSS: lambda u, v: np.exp(-((u - A) ** 2)),
    fn.RELU: lambda u, v: np.maximum(u * A, 0),
    fn.IF: lambda u, v: u * A * P,
    fn.CAST: lambda u, v: P,
    fn.COLUMN: lambda u, v: A,
    fn.AND: lambda u, v: P & Q,
    fn.OR: lambda u, v: P | Q,
    fn.NOT: lambda u, v: ~P,
    fn.XOR: lambda u, v: P ^ Q,
    fn.EQUAL: lambda u, v: A == B,
    fn.LESS: lambda u, v: A < B,
    fn.LESS_EQUAL: lambda u, v: A <= B,
    fn.GREATER: lambda u, v: A > B,
    fn.GREATER_EQUAL: lambda u, v: A >= B,
    fn.SPLIT: lambda u, v: u < A,
}


def make_column_node(column):
    return [fn.COLUMN, column, 1, 1]


def build_function_nodes(opcode, first_weight):
    """Return the nodes of the function `opcode` on A and B, or on P and Q, and its two weights."""
    p_nodes = [[fn.SPLIT, 0, 0.25, 0], make_column_node(2)]
    q_nodes = [[fn.SPLIT, 0, -0.5, 0], make_column_node(0)]
    arguments = {fn.REAL: [[make_column_node(0)], [make_column_node(1)]], fn.BOOLEAN: [p_nodes, q_nodes]}
    if opcode == fn.SPLIT:
        weights = (first_weight, 0)
    else:
        weights_by_count = [(1, 1), (first_weight, 1), (first_weight, 0.4)]
        weights = weights_by_count[fn.count_edge_weights(opcode)]
    nodes = [[opcode, 0, *weights]]
    for argument_type in fn.FUNCTIONS[opcode].argument_types:
        nodes += arguments[argument_type].pop(0)
    return nodes, weights


def evaluate_tree(tree, table=TABLE):
    """Return the output of `tree` on `table`, and the buffers `values` and `links` that the kernel filled."""
    values = np.zeros((16, kernels.BLOCK_SIZE), np.float32)
    links = np.zeros((16, kernels.LINK_COLUMN_COUNT), np.int64)
    outputs = np.zeros((2, table.shape[1]), np.float32)
    kernels.evaluate_trees(tree, table, 0, values, links, outputs)
    return outputs[0], values, links


@pytest.mark.slow
@pytest.mark.parametrize("opcode", fn.FUNCTIONS)
@pytest.mark.parametrize("first_weight", [0.7, -0.6])
def test_evaluate_trees_matches_definition(opcode, first_weight):
    nodes, weights = build_function_nodes(opcode, first_weight)
    output, _, _ = evaluate_tree(make_tree(nodes))
    np.testing.assert_allclose(output, DEFINITIONS[opcode](*weights).astype(float), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("opcode", fn.FUNCTIONS)
@pytest.mark.parametrize("first_weight", [0.7, -0.6])
def test_format_tree_matches_definition(opcode, first_weight):
    nodes, weights = build_function_nodes(opcode, first_weight)
    if fn.FUNCTIONS[opcode].result_type == fn.BOOLEAN:
        nodes = [[fn.CAST, 0, 1, 1], *nodes]
    # The factor of a root is dropped, so a wrong factor or sign shows only beneath another function.
    expression = format_tree(make_tree([[fn.TANH, 0, 0.5, 1], *nodes]), SCALER)
    expected = np.tanh(DEFINITIONS[opcode](*weights) / 2)
    np.testing.assert_allclose(evaluate_formula(expression, FEATURES), expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("opcode", [opcode for opcode in fn.FUNCTIONS if fn.count_edge_weights(opcode)])
def test_update_edge_weights_matches_finite_differences(opcode):
    nodes, (u, v) = build_function_nodes(opcode, 0.7)
    # A square above the function, and 1*A + 0*C in place of its first argument, exercise the chain rule.
    identity = [[fn.ADD, 0, 1, 0], make_column_node(0), make_column_node(2)]
    tree = make_tree([[fn.SQUARE, 0, 1, 1], nodes[0], *identity, *nodes[2:]])
    row_gradients = (np.cos(np.arange(ROW_COUNT)) * (abs(B) > 0.2) / 4000).astype(np.float32)
    _, values, links = evaluate_tree(tree)
    updated_tree = tree.copy()
    kernels.update_edge_weights(
        updated_tree, values, links, np.ones(1), row_gradients, np.zeros_like(values), 1.0
    )

    def compute_loss(first_weight, second_weight):
        return DEFINITIONS[opcode](first_weight, second_weight) ** 2 @ row_gradients

    delta = 1e-6
    u_gradient = (compute_loss(u + delta, v) - compute_loss(u - delta, v)) / (2 * delta)
    v_gradient = (compute_loss(u, v + delta) - compute_loss(u, v - delta)) / (2 * delta)
    steps = (tree - updated_tree)[:, fn.FIRST_WEIGHT_FIELD :]
    np.testing.assert_allclose(steps[1], [u_gradient, v_gradient], rtol=5e-3, atol=1e-6)
    if opcode != fn.GAUSS:
        assert steps[2, 0] == pytest.approx(u * u_gradient, rel=5e-3, abs=1e-6)


@pytest.mark.slow
def test_evaluate_trees_covers_several_blocks():
    nodes, _ = build_function_nodes(fn.MULTIPLY, 0.7)
    output, _, _ = evaluate_tree(make_tree(nodes), np.tile(TABLE, 6))
    np.testing.assert_allclose(output, np.tile(0.28 * A * B, 6), atol=1e-5)


@pytest.mark.slow
def test_evaluate_trees_fits_threshold_of_new_split():
    x = np.arange(ROW_COUNT) % 10
    tree = make_tree([[fn.SPLIT, 0, 0, 0.3], make_column_node(0)])
    evaluate_tree(tree, np.array([x, x > 6, UNIT_WEIGHTS], dtype=np.float32))
    assert tree[0, fn.FIRST_WEIGHT_FIELD :].tolist() == [6.5, 0]


@pytest.mark.slow
def test_logistic_head_matches_scikit_learn():
    weights = 1 + np.arange(ROW_COUNT, dtype=np.float32) % 3
    outputs = np.array([*FEATURES.T, A], dtype=np.float32)  # The last vector is the spare one.
    row_logits, losses, _ = LogisticHead([9, -9, 0]).fit(
        outputs, LABELS.astype(np.float32), weights, ROW_COUNT
    )

    centered = FEATURES - np.average(FEATURES, axis=0, weights=weights)
    standardized = centered / np.sqrt(np.average(centered**2, axis=0, weights=weights))
    oracle = LogisticRegression(tol=1e-8).fit(standardized, LABELS, weights)
    np.testing.assert_allclose(row_logits, oracle.decision_function(standardized), atol=0.01)
    np.testing.assert_allclose(losses, np.logaddexp(0, row_logits) - LABELS * row_logits, atol=1e-4)


@pytest.mark.slow
def test_gradient_descent_lowers_loss(monkeypatch):
    terms = [(make_tree([[fn.ADD, 0, 0.2, 0.2], make_column_node(0), make_column_node(2)]), 0.0)]
    trainer = Trainer(COLUMNS, C > 0, UNIT_WEIGHTS, Random(0))
    loss_with_descent = trainer.fit_individual(terms).losses.mean()
    monkeypatch.setattr(training, "MAX_DESCENT_STEPS", 0)
    loss_without_descent = trainer.fit_individual(terms).losses.mean()
    assert loss_with_descent < 0.7 * loss_without_descent


@pytest.mark.slow
def test_simplify_tree_removes_only_tautology():
    data = TrainingData(FEATURES, LABELS, UNIT_WEIGHTS, FEATURES[:, :0])
    trainer = Trainer(COLUMNS, LABELS, UNIT_WEIGHTS, Random(0))
    product, _ = build_function_nodes(fn.MULTIPLY, 0.7)
    tautology = [[fn.LESS_EQUAL, 0, 1, 1], make_column_node(2), make_column_node(2)]
    tree = make_tree([[fn.IF, 0, 0.5, 1], *product, *tautology])
    np.testing.assert_array_equal(simplify_tree(tree, 1.0, trainer, data), make_tree(product))


def assert_well_typed(opcodes):
    """Assert that `opcodes`, in prefix order, form one tree in which every argument has the right type."""
    result_types = []
    for opcode in reversed(opcodes):
        function = fn.FUNCTIONS[opcode]
        assert "".join(result_types.pop() for _ in function.argument_types) == function.argument_types
        result_types.append(function.result_type)
    assert len(result_types) == 1


def test_create_offspring_respects_types_and_limits_and_uses_every_function():
    generator = TermGenerator(np.ones(3), max_depth=3, max_dim=4, random=Random(0))
    terms = generator.sample_terms()
    seen_opcodes = set()
    for _ in range(1000):
        terms = generator.create_offspring(terms, generator.sample_terms())
        assert 1 <= len(terms) <= 4
        for tree, _ in terms:
            opcodes = tree[:, fn.OPCODE_FIELD].astype(int).tolist()
            assert_well_typed(opcodes)
            assert compute_depth(tree.tolist()) <= 3
            seen_opcodes.update(opcodes)
    assert seen_opcodes == set(fn.FUNCTIONS)


def test_create_offspring_mostly_preserves_term_with_large_coefficient():
    generator = TermGenerator(np.ones(3), max_depth=3, max_dim=2, random=Random(0))
    parent = [(make_tree([make_column_node(0)]), 5.0), (make_tree([make_column_node(1)]), 0.0)]
    is_preserved = [generator.create_offspring(parent, parent)[0] is parent[0] for _ in range(1000)]
    assert np.mean(is_preserved) == pytest.approx(0.75, abs=0.05)


def test_marginal_unfairness_matches_equation_2():
    sensitive_features = np.array([[0, 7], [0, 8], [1, 8], [1, 8]])
    data = TrainingData(np.zeros((4, 1)), np.array([0, 1, 0, 1.0]), np.ones(4), sensitive_features)
    # The overall loss is 3; the groups' losses are 1.5, 4.5, 1 and 11/3.
    expected = (1.5 + 1.5 + 2 + 2 / 3) / 4
    assert data.compute_marginal_unfairness(np.array([[1, 2, 3, 6.0]])) == pytest.approx(expected)


def test_sample_rows_preserves_rare_label_and_total_weight():
    labels = (np.arange(20_000) < 15).astype(float)
    data = TrainingData(labels[:, None], labels, np.ones(20_000), labels[:, None])
    sample = data.sample_rows(1000, np.random.default_rng(0))
    assert len(sample.labels) == 1000
    assert sample.labels @ sample.weights == 15
    assert sample.weights.sum() == pytest.approx(20_000, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection", ["tournament", "lexicase", "flex", "nsga2", "flex_nsga2", "nsga2_subgroup"]
)
def test_evolution_improves_on_initial_population(selection):
    data = TrainingData(FEATURES, LABELS, UNIT_WEIGHTS, P[:, None])
    params = {"selection": selection, "population": 16, "max_depth": 2, "max_dim": 3, "seed": 0}
    initial_values = run_evolution(data, generations=0, **params).objective_values
    final_values = run_evolution(data, generations=20, **params).objective_values
    assert len(final_values) == 16
    assert final_values[:, 0].min() < initial_values[:, 0].min()
    if "nsga2" in selection:
        assert final_values[:, 1].min() <= initial_values[:, 1].min()
