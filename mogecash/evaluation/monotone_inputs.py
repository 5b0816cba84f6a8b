"""Recodes columns as formulas that each have one direction, so that a monotone learner can keep any shape."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mogecash.data.schema import Feature, Schema
from mogecash.evaluation.column_steps import PipelineInputs
from mogecash.evaluation.outcome_effects import CLEAR_Z_SCORE, ColumnEffect, OutcomeEffects, decode_value
from mogecash.utils.expressions import get_column_indices, infer_monotone_direction
from mogecash.utils.typing import Ints

_MAX_CATEGORY_STEPS = 6  # Each step is an input, and a linear model is fitted again for each that it opposes.


class MonotoneInput(NamedTuple):
    """A `formula` over the schema's columns, its display `name`, and its `direction`: 1, -1, or 0 if it is free."""

    formula: str
    name: str
    direction: int


class NumericShape(NamedTuple):
    """A score moves in `direction` with a number up to any `turning_point`, and the other way beyond it."""

    direction: int
    turning_point: float | None = None


@dataclass(frozen=True)
class ColumnShapes:
    """The constraints of --monotone that one direction for each column cannot express. Keys are column indices.

    Attributes
    ----------
    recodings : mapping
        The inputs that replace a column.
    category_orders : mapping
        The category codes that the user put in order, for a learner that takes an order in place of a recoding.
    outcome_ordered_indices : collection of int
        The columns whose categories are ordered by the outcome.
    """

    recodings: Mapping[int, Sequence[MonotoneInput]] = field(default_factory=dict)
    category_orders: Mapping[int, Sequence[int]] = field(default_factory=dict)
    outcome_ordered_indices: Collection[int] = ()

    def reorder_categories(self, fit: OutcomeEffects, schema: Schema) -> "ColumnShapes":
        """Return a copy in which the `outcome_ordered_indices` of `schema` follow the effects of `fit`."""
        recodings = {
            index: recode_by_outcome(schema.features[index], effect)
            for index, effect in fit.get_effects().items()
            if index in self.outcome_ordered_indices
        }
        return replace(
            self,
            recodings={index: recodings.get(index) or inputs for index, inputs in self.recodings.items()},
        )

    def allows_formula(self, formula: str, column_directions: Ints) -> bool:
        """Return whether a direction for `formula` can preserve these shapes and `column_directions`."""
        reads_shaped_column = any(
            index in self.recodings and not column_directions[index] for index in get_column_indices(formula)
        )
        return not reads_shaped_column and infer_monotone_direction(formula, column_directions) is not None

    def recode_inputs(self, inputs: PipelineInputs, column_directions: Ints) -> tuple[PipelineInputs, Ints]:
        """Return `inputs` with each recoded column replaced by its formulas, and the direction of each input."""
        items: list[tuple[int | str, str, int | None]] = []
        formulas: list[MonotoneInput] = []
        directions = inputs.get_directions(column_directions)
        for source, name, direction in zip(inputs.sources, inputs.names, directions, strict=True):
            if isinstance(source, int) and source in self.recodings:
                formulas += self.recodings[source]
            else:
                items.append((source, name, direction))
        sources, names, input_directions = zip(*items, *formulas, strict=True)
        return replace(inputs, sources=sources, names=names), np.array(input_directions)

    def get_input_orders(self, inputs: PipelineInputs) -> dict[int, Sequence[int]]:
        """Return `category_orders` by index into `inputs`."""
        return {
            index: self.category_orders[source]
            for index, source in enumerate(inputs.sources)
            if isinstance(source, int) and source in self.category_orders
        }


def choose_numeric_shape(effect: ColumnEffect) -> NumericShape:
    """Return the shape of a number's `effect`. Its direction is 0 if only a blank makes a difference."""
    numbers = effect.drop_remainder()
    if effect.levels.has_remainder and not numbers.is_clear:
        return NumericShape(0)
    for direction in (1, -1):
        extreme_index = int((direction * numbers.log_odds).argmax())
        is_clearly_beyond = direction * numbers.z_scores[:, extreme_index] >= CLEAR_Z_SCORE
        if is_clearly_beyond[:extreme_index].any() and is_clearly_beyond[extreme_index:].any():
            return NumericShape(direction, float(str(numbers.levels.values[extreme_index])))
    return NumericShape(1 if numbers.compute_trend() >= 0 else -1)


def recode_number(feature: Feature, effect: ColumnEffect, shape: NumericShape) -> list[MonotoneInput]:
    """Return the inputs that hold the numeric `feature` to `shape`, and its blanks to their rank in `effect`.

    The list is empty if the direction of `shape` suffices.
    """
    formula = f"x{effect.levels.column_index}"
    name = feature.name
    inputs = []
    if effect.levels.has_remainder:
        differences = effect.differences[:-1, -1]
        nearest_index = np.abs(differences).argmin()
        if not shape.direction or (differences > 0).all() or (differences < 0).all():
            direction = 1 if differences.mean() > 0 else -1
            inputs.append(MonotoneInput(f"blank({formula})", f"{name} is missing", direction))
        knot = effect.levels.values[nearest_index]
        formula = f"where(blank({formula}), {float(knot)!r}, {formula})"
        name = f"{name} ({format_knot(feature, knot)} if missing)"
    if shape.turning_point is not None:
        point = float(np.float32(shape.turning_point))
        text = format_knot(feature, point)
        inputs.append(MonotoneInput(f"min({formula}, {point!r})", f"{name} up to {text}", shape.direction))
        inputs.append(MonotoneInput(f"max({formula}, {point!r})", f"{name} from {text}", -shape.direction))
    elif shape.direction and effect.levels.has_remainder:
        inputs.append(MonotoneInput(formula, name, shape.direction))
    return inputs


def recode_by_outcome(feature: Feature, effect: ColumnEffect) -> list[MonotoneInput]:
    """Return the inputs that hold the categories of `feature` in the order of `effect`. Near ones share a tier."""
    log_odds = effect.log_odds - effect.log_odds.min()
    if not log_odds.any():
        return []
    tiers = np.unique(np.round(_MAX_CATEGORY_STEPS * log_odds / log_odds.max()), return_inverse=True)[1]
    # A category without a level, such as an unseen one, joins the remainder or else the most frequent category.
    default_tier = tiers[-1 if effect.levels.has_remainder else 0]
    codes = effect.levels.values.astype(int)
    tier_codes = [codes[tiers[: len(codes)] == tier].tolist() for tier in range(tiers.max() + 1)]
    return _build_steps(feature, effect.levels.column_index, tier_codes, default_tier)


def recode_by_order(feature: Feature, column_index: int, codes: Sequence[int]) -> list[MonotoneInput]:
    """Return the inputs that hold the category `codes` of `feature` in that order, and leave its others free."""
    steps = _build_steps(feature, column_index, [[code] for code in codes], (len(codes) - 1) // 2)
    free_codes = [code for code in range(len(feature.categories)) if code not in codes]
    return [*steps, *(_build_indicator(feature, column_index, [code], 0) for code in free_codes)]


def format_knot(feature: Feature, knot: float) -> str:
    """Return `knot`, an encoded number or date of `feature`, as text."""
    value = decode_value(feature, knot)
    return value if isinstance(value, str) else f"{value:.10g}"


def _build_steps(
    feature: Feature, column_index: int, tier_codes: Sequence[Sequence[int]], default_tier: int
) -> list[MonotoneInput]:
    """Return an indicator for each step between the ascending `tier_codes`. Other codes are in `default_tier`."""
    steps = []
    for tier in range(1, len(tier_codes)):
        direction = 1 if tier > default_tier else -1
        side = tier_codes[tier:] if direction > 0 else tier_codes[:tier]
        codes = [code for codes in side for code in codes]
        steps.append(_build_indicator(feature, column_index, codes, direction))
    return steps


def _build_indicator(
    feature: Feature, column_index: int, codes: Iterable[int], direction: int
) -> MonotoneInput:
    codes = sorted(codes)
    labels = feature.labels or ()
    formula = " or ".join(f"x{column_index} == {code}" for code in codes)
    return MonotoneInput(formula, f"{feature.name}={' or '.join(labels[code] for code in codes)}", direction)
