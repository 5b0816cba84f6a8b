"""The warm starts for scorecards: known sizes and tilts of binned cards, and greedy cards of rules."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mogecash.evaluation.column_steps import BINNED_SCORECARD_STEP, SCORECARD_STEP
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.grammar import Genome, set_step_params
from mogecash.grammar.expression import resolve_expression
from mogecash.grammar.inverse import encode_with_list_param
from mogecash.learners.forward_selection import ForwardRuleSelector
from mogecash.learners.mitigation import Tilt, TrainingTargets
from mogecash.search.decoder import DecodedGenome, Decoder
from mogecash.search.samplers.prior import add_component_gaps
from mogecash.search.samplers.warm_start import find_nearest_valid_genome, read_configurations
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import evaluate_formula, infer_monotone_direction
from mogecash.utils.typing import Bools, Floats, Ints

_MAX_ROWS = 20_000
_MAX_CONDITIONS = 160
_MAX_LINES = 24
_MAX_TILTED_CARDS = 22
_TILT_STRENGTHS = (1.0, 0.6, 1.4, 0.3, 0.8, 1.2, 1.8, 0.45, 0.7, 0.9, 1.1)


class _Conditions(NamedTuple):
    """The `texts` of conditions, their `values` by (condition, row), and their monotone `directions`."""

    texts: list[str]
    values: Bools
    directions: Ints


def find_binned_scorecard_genomes(
    decoder: Decoder, survey: Sequence[DecodedGenome], gap_names: Sequence[str], rng: np.random.Generator
) -> list[DecodedGenome]:
    """Return the genomes nearest to the warm start for binned scorecards, if `survey` has any such card.

    The tilts take turns among `gap_names`, and are omitted if there are none.
    """
    if not any(decoded.configuration.learner.name == BINNED_SCORECARD_STEP for decoded in survey):
        return []
    configurations = read_configurations("warm_start_scorecard.txt", gap_names, spd_substitutes=gap_names)
    genomes = [find_nearest_valid_genome(decoder, configuration, rng) for configuration in configurations]
    return decoder.decode_distinct([genome for genome in genomes if genome])


def build_greedy_scorecards(
    decoder: Decoder,
    survey: Sequence[DecodedGenome],
    cross_validator: CrossValidator,
    gap_names: Sequence[str],
) -> list[Genome]:
    """Return genomes of scorecards, some tilted toward `gap_names`, if `decoder`'s grammar yields scorecards.

    Their lines are chosen on the first training fold of `cross_validator`, and their other genes come from `survey`.
    """
    targets = cross_validator.build_targets(0)
    templates = _build_templates(decoder, survey, targets, gap_names)
    if not templates:
        return []
    rows = slice(None, None, 1 + len(targets.values) // _MAX_ROWS)
    conditions = _rank_conditions(cross_validator, rows, [values[rows] for _, values in templates])
    if not conditions.texts:
        return []
    first_template, _ = templates[0]
    line_count, allows_pairs = _find_card_limits(decoder, first_template, conditions.texts[0])
    if not line_count:
        return []
    weights = np.ones(len(targets.values)) if targets.weights is None else targets.weights
    selector = ForwardRuleSelector(conditions.values, weights[rows], conditions.directions, allows_pairs)
    genomes = []
    for template, values in templates:
        lines = []
        for rule_index in selector.select_rules(values[rows], line_count):
            indices = selector.first_conditions[rule_index], selector.second_conditions[rule_index]
            lines.append(" and ".join(dict.fromkeys(conditions.texts[index] for index in indices)))
        if genome := _encode_lines(decoder, template, lines):
            genomes.append(genome)
    return genomes


def _build_templates(
    decoder: Decoder, survey: Sequence[DecodedGenome], targets: TrainingTargets, gap_names: Sequence[str]
) -> list[tuple[Genome, Floats]]:
    """Return a genome for each plain or tilted card to build, with the values that its lines should fit."""
    genomes_by_steps = {
        tuple(step.name for step in decoded.configuration): decoded.genome for decoded in reversed(survey)
    }
    templates = []
    if plain_genome := genomes_by_steps.get((SCORECARD_STEP,)):
        templates.append((plain_genome, targets.values))
    tilted_genome = genomes_by_steps.get(("Tilt", SCORECARD_STEP))
    if not (tilted_genome and gap_names):
        return templates
    all_names = add_component_gaps(list(gap_names))
    for strength in _TILT_STRENGTHS[: _MAX_TILTED_CARDS // len(all_names)]:
        for name in all_names:
            genome = set_step_params(
                decoder.grammar, tilted_genome, 0, {"toward": name, "strength": strength}
            )
            with suppress(InputError):  # An invalid tilt is reported by its own fit.
                tilt = Tilt(**decoder.decode_genome(genome).configuration[0].kwargs)
                templates.append((genome, tilt.transform_targets(targets).values))
    return templates


def _encode_lines(decoder: Decoder, template: Genome, lines: list[str]) -> Genome | None:
    return encode_with_list_param(
        decoder.grammar, decoder.get_phenotype(template), SCORECARD_STEP, "lines", lines
    )


def _find_card_limits(decoder: Decoder, template: Genome, condition: str) -> tuple[int, bool]:
    """Return the most lines that the grammar allows in `template`, and whether a line may join two conditions."""
    for line_count in range(_MAX_LINES, 0, -1):
        if _encode_lines(decoder, template, [condition] * line_count):
            return line_count, bool(
                _encode_lines(decoder, template, [f"{condition} and {condition}"] * line_count)
            )
    return 0, False


def _rank_conditions(cross_validator: CrossValidator, rows: slice, targets: Sequence[Floats]) -> _Conditions:
    """Return the conditions that correlate most with any of `targets`, on `rows` of the first training fold."""
    schema = cross_validator.schema
    train_indices, _ = cross_validator.folds[0]
    matrix = np.asfortranarray(cross_validator.matrix[train_indices[rows]])
    centered_targets = np.array([values - values.mean() for values in targets], np.float32).T
    scored_conditions: list[tuple[float, str, str]] = []
    for column in cross_validator.terminals:
        formulas = [resolve_expression(text, schema.names, schema.categories) for text in column.conditions]
        if not formulas or not all(map(cross_validator.allows_formula, formulas)):
            continue
        values = np.array([evaluate_formula(formula, matrix) for formula in formulas], np.float32)
        fractions = values.mean(axis=1)
        gains = np.abs(values @ centered_targets).max(axis=1) / np.sqrt(fractions * (1 - fractions) + 1e-3)
        # A column's conditions overlap, so each counts for less than the one before.
        ranks = np.argsort(np.argsort(-gains.round(3), kind="stable")) // 2
        scored_conditions += zip(gains / (1 + ranks) ** 0.5, column.conditions, formulas, strict=True)
    best_conditions = sorted(scored_conditions, key=lambda item: -item[0])[:_MAX_CONDITIONS]
    directions = cross_validator.directions
    if directions is None:
        directions = np.zeros(len(schema.names), int)
    return _Conditions(
        [text for _, text, _ in best_conditions],
        np.array([evaluate_formula(formula, matrix) for _, _, formula in best_conditions], bool),
        np.array([infer_monotone_direction(formula, directions) for _, _, formula in best_conditions]),
    )
