"""Table terminals, expressions over columns, and encoding a phenotype as a genome."""

import numpy as np
import pytest

from mogecash.evolution.variation import mutate_subtree
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import map_genome, parse_grammar, parse_phenotype
from mogecash.grammar.expression import parse_expression, resolve_expression
from mogecash.grammar.inverse import encode_phenotype
from mogecash.grammar.mapping import grow_derivation
from mogecash.grammar.terminals import TableColumn
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import evaluate_formula, infer_monotone_direction

# All but the first need quoting or escaping somewhere.
NUMERIC_NAMES = [
    "plain",
    "two words",
    "it's",
    'a "b"',
    "tick`tock",
    "a,b)",
    "and",
    "None",
    "inf",
    "log",
    "é",
    "<x> | #",
    "1",
]
JOB_CATEGORIES = ("it's, ) `odd`", "cook")
COLUMNS = [
    *(TableColumn(name, tuple(map(float, range(40)))) for name in NUMERIC_NAMES),
    TableColumn("job", categories=JOB_CATEGORIES, has_missing_values=True),
]
COLUMN_NAMES = tuple(column.name for column in COLUMNS)
CATEGORIES = (*[None] * len(NUMERIC_NAMES), (*JOB_CATEGORIES, "?"))


def sample_derivations(grammar, count=200):
    rng = np.random.default_rng(0)
    return [grow_derivation(grammar, rng) for _ in range(count)]


def sample_phenotypes(text, columns=COLUMNS, count=200):
    grammar = parse_grammar(text, table_columns=columns)
    return {derivation.phenotype for derivation in sample_derivations(grammar, count)}


def parse_selected_columns(phenotype):
    """Return the set of names that the parameter `c` holds in the first step of `phenotype`."""
    value = parse_phenotype(phenotype)[0].kwargs["c"]
    return set(value) if isinstance(value, tuple) else {value}


@pytest.mark.parametrize(
    ("terminal", "expected_names"),
    [
        ("<column>", COLUMN_NAMES),
        ("<numeric>", NUMERIC_NAMES),
        ("<categorical>", ["job"]),
        ("<columns>", COLUMN_NAMES),
    ],
)
def test_terminal_yields_column_names(terminal, expected_names):
    phenotypes = sample_phenotypes(f"<m> ::= A(c={terminal})")
    assert set().union(*map(parse_selected_columns, phenotypes)) == set(expected_names)


def test_scorecard_with_quoted_names_round_trips_to_text_and_genome():
    grammar = parse_grammar((GRAMMAR_DIRECTORY / "rules.bnf").read_text(), table_columns=COLUMNS)
    for derivation in sample_derivations(grammar, 30):
        configuration = parse_phenotype(derivation.phenotype)
        assert parse_phenotype(str(configuration)) == configuration
        assert all(
            resolve_expression(line, COLUMN_NAMES, CATEGORIES) for line in configuration[-2].kwargs["lines"]
        )
        genome = encode_phenotype(grammar, derivation.phenotype)
        assert parse_phenotype(map_genome(grammar, genome).phenotype) == configuration
    assert (
        encode_phenotype(grammar, "Scorecard(max_points=20, lines=[plain > 0.5,]) >> Cutoff(rate=0.5)")
        is None
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain > 0.1", [0, 1, 0, 1]),
        ("plain <= 0.1 or blank(plain)", [1, 0, 1, 0]),
        ("job != cook and not `two words` > 2", [0, 1, 0, 0]),
        ("blank(job)", [0, 0, 1, 0]),
        ("max(plain, 1) / `two words` - 1", [0, -0.5, np.nan, -0.5]),
    ],
)
def test_resolved_expression_evaluates_like_numpy(text, expected):
    matrix = np.zeros((4, len(COLUMN_NAMES)), np.float32)
    matrix[:, COLUMN_NAMES.index("plain")] = [0.1, 0.2, np.nan, 4]
    matrix[:, COLUMN_NAMES.index("two words")] = [1, 2, 3, 8]
    matrix[:, COLUMN_NAMES.index("job")] = [1, 0, 2, np.nan]
    formula = resolve_expression(parse_expression(text), COLUMN_NAMES, CATEGORIES)
    np.testing.assert_array_equal(evaluate_formula(formula, matrix), expected)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "a.b",
        "a[0]",
        "lambda: 1",
        "1 < a < 2",
        "a +",
        "log(a, b)",
        "-" * 9000 + "a",
        "f'{a}'",
    ],
    ids=lambda text: text[:20],
)
def test_parse_expression_rejects_non_arithmetic(text):
    with pytest.raises(InputError):
        parse_phenotype(f"AddFeature(formula={text})")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x0 > 1", 1),
        ("x0 <= 1 and x2 > 0", -1),
        ("x0 > 1 and x1 > 1", None),
        ("x1 < 1 or x0 > 2", 1),
        ("x0 * x2", None),
        ("x2 * x2", 0),
        ("x0 == 1", None),
    ],
)
def test_infer_monotone_direction_follows_column_directions(formula, expected):
    assert infer_monotone_direction(formula, np.array([1, -1, 0])) == expected


def test_mutate_subtree_adds_or_removes_one_column():
    grammar = parse_grammar("<m> ::= A(c=<columns>)", table_columns=COLUMNS)
    rng = np.random.default_rng(0)
    for parent in sample_derivations(grammar, 50):
        mutant = mutate_subtree(grammar, parent, rng)
        assert len(parse_selected_columns(parent.phenotype) ^ parse_selected_columns(mutant.phenotype)) == 1


def test_mutate_subtree_moves_cut_to_nearby_value():
    grammar = parse_grammar("<m> ::= <cut>", table_columns=COLUMNS[:1])
    rng = np.random.default_rng(0)
    distances = []
    for parent in sample_derivations(grammar):
        mutant = mutate_subtree(grammar, parent, rng)
        distances.append(abs(int(parent.phenotype.split()[-1]) - int(mutant.phenotype.split()[-1])))
    assert np.median([distance for distance in distances if distance]) <= 4


def test_parse_grammar_removes_alternatives_with_unavailable_terminals():
    numeric_columns = COLUMNS[:2]
    assert sample_phenotypes("<m> ::= <category> | other", numeric_columns) == {"other"}
    with pytest.raises(InputError, match=r"line 1, column 9.*<category>"):
        parse_grammar("<m> ::= <category>", table_columns=numeric_columns)


def test_parse_grammar_removes_column_subsets_on_wide_table():
    columns = [TableColumn(f"column number {index}") for index in range(1500)]
    phenotypes = sample_phenotypes((GRAMMAR_DIRECTORY / "cash.bnf").read_text(), columns)
    assert not any("Keep" in phenotype for phenotype in phenotypes)


def test_named_rule_overrides_table_terminal():
    assert sample_phenotypes("<m> ::= <column>\n<column> ::= mine") == {"mine"}
