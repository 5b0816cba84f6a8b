"""The configurations from which the warm start is chosen. Every table gets the same pool."""

from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

from mogecash.config.value_types import GenomeLines
from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.grammar import (
    Configuration,
    Grammar,
    Step,
    map_genome,
    parse_phenotype,
    read_grammar,
    sample_genome,
)

SIZES = ("small", "large")
GAPS = ("spd", "aod", "eod", "fpr_gap", "subgroup")
BOOSTERS = ("LGBMRegressor", "LGBMClassifier")
SEED = 0

_BOOSTED_COUNTS_BY_GAP = {None: 16, "spd": 12, "aod": 10, "eod": 3, "fpr_gap": 3, "subgroup": 2}
_BOOSTED_STRENGTHS = (1.0, 1.5, 2.0)
_MUTATION_RATES = (0.4, 0.4, 1.0)  # Per parameter of a baseline booster. 1 gives a random booster.
# Of learning_rate * n_estimators. Outside this range a booster underfits or overfits nearly any table.
_TOTAL_STEP_RANGE = (4, 25)
_MAX_TOTAL_LEAVES = 3_000  # Limits the cost of a random booster.
_UNTILTED_LEARNERS = (
    *(f"AdditiveRegressor(alpha={alpha})" for alpha in (1.0, 3.0, 10.0, 30.0, 100.0)),
    *(f"Ridge(alpha={alpha})" for alpha in (3.0, 30.0, 300.0)),
    *(f"LogisticRegression(C={value}, max_iter=200)" for value in (0.02, 0.1, 1.0)),
    *(
        f"DecisionTreeClassifier(max_depth={depth}, min_samples_leaf={leaf_size}, criterion=gini)"
        for depth, leaf_size in ((4, 20), (6, 20), (6, 50), (8, 50), (10, 100))
    ),
)
_STRENGTHS_BY_TILTED_LEARNER = {
    "AdditiveRegressor(alpha=3.0)": (1.0, 1.5, 2.2),
    "AdditiveRegressor(alpha=30.0)": (1.0, 1.5, 2.2),
    "Ridge(alpha=30.0)": (1.0, 1.8),
    "LogisticRegression(C=0.1, max_iter=200)": (1.0, 1.8),
    "DecisionTreeClassifier(max_depth=6, min_samples_leaf=50, criterion=gini)": (1.0, 1.8),
}


def read_default_grammar() -> Grammar:
    """Return cash.bnf, for a table of two columns. The pool has no step that names a column."""
    return read_grammar(GRAMMAR_DIRECTORY / "cash.bnf", column_count=2)


def read_configurations(path: Path) -> list[Configuration]:
    """Return the configurations in `path`, which has the format of --start."""
    return [parse_phenotype(line) for line in GenomeLines().parse_value(path, str(path))]


def read_baseline(size: str) -> list[Configuration]:
    """Return the configurations that were written in advance for tables of `size`, "small" or "large"."""
    return read_configurations(Path(__file__).with_name(f"baseline_{size}.txt"))


def get_tilt_gap(configuration: Configuration) -> str | None:
    """Return the gap that `configuration` tilts toward, or None if it has no Tilt."""
    return configuration[0].kwargs["toward"] if configuration[0].name == "Tilt" else None


def build_pool() -> list[Configuration]:
    """Return the baseline's configurations, a grid of the cheap learners, and seeded random boosters."""
    baseline = [configuration for size in SIZES for configuration in read_baseline(size)]
    pool = [*baseline, *map(parse_phenotype, _UNTILTED_LEARNERS)]
    for learner, strengths in _STRENGTHS_BY_TILTED_LEARNER.items():
        step = parse_phenotype(learner).learner
        pool += [_add_tilt(step, gap, strength) for gap, strength in product(GAPS, strengths)]
    parents = [configuration.learner for configuration in baseline if configuration.learner.name in BOOSTERS]
    booster_params = _iter_booster_params(parents, np.random.default_rng(SEED))
    for gap, count in _BOOSTED_COUNTS_BY_GAP.items():
        variants = zip(cycle(BOOSTERS), cycle(_BOOSTED_STRENGTHS), islice(booster_params, count))
        pool += [_add_tilt(Step(name, params), gap, strength) for name, strength, params in variants]
    return list(dict.fromkeys(pool))


def _add_tilt(learner: Step, gap: str | None, strength: float) -> Configuration:
    return parse_phenotype(f"Tilt(toward={gap}, strength={strength}) >> {learner}" if gap else str(learner))


def _iter_booster_params(parents: list[Step], rng: np.random.Generator) -> Iterator[tuple]:
    """Yield the parameters of one of `parents`, with some or all of them drawn again from the grammar."""
    grammar = read_default_grammar()
    min_total_step, max_total_step = _TOTAL_STEP_RANGE
    while True:
        *_, learner, _ = parse_phenotype(map_genome(grammar, sample_genome(grammar, rng)).phenotype)
        if learner.name not in BOOSTERS:
            continue
        parent = parents[rng.integers(len(parents))]
        mutation_rate = rng.choice(_MUTATION_RATES)
        params = parent.kwargs | {
            name: value for name, value in learner.params if rng.random() < mutation_rate
        }
        total_step = params["learning_rate"] * params["n_estimators"]
        total_leaves = params["num_leaves"] * params["n_estimators"]
        if min_total_step <= total_step <= max_total_step and total_leaves <= _MAX_TOTAL_LEAVES:
            yield tuple(params.items())
