"""Resolves the steps that name columns into the inputs for the rest of a pipeline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline

from mogecash.data.schema import MISSING_CATEGORY, RARE_CATEGORY, Feature, Schema
from mogecash.grammar import Configuration, Step
from mogecash.grammar.expression import get_column_index, resolve_expression
from mogecash.grammar.terminals import TableColumn
from mogecash.learners.cut_points import find_cut_points
from mogecash.learners.registry import COLUMN_STEPS
from mogecash.learners.specs import get_class_modules, get_spec
from mogecash.models.encoding import Encoder
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.expressions import infer_monotone_direction
from mogecash.utils.typing import Floats, Ints

KEEP_COLUMNS_STEP = "KeepColumns"
ADD_FEATURE_STEP = "AddFeature"
APPLY_TO_STEP = "ApplyTo"
SCORECARD_STEP = "Scorecard"
BINNED_SCORECARD_STEP = "BinnedScorecard"
ADDITIVE_STEP = "AdditiveRegressor"
_CUT_POINT_COUNT = 24


class NoColumnsError(InputError):
    """Raised for a configuration whose column steps leave no input."""


class ColumnPipeline(NamedTuple):
    """One ApplyTo step: the indices of its inputs, and the `steps` that transform them."""

    input_indices: tuple[int, ...]
    steps: tuple[Any, ...]


@dataclass(frozen=True)
class PipelineInputs:
    """The inputs of a pipeline. Each of `sources` is a column's index in the schema, or a formula."""

    sources: tuple[int | str, ...]
    names: tuple[str, ...]
    column_pipelines: tuple[ColumnPipeline, ...] = ()

    def build_encoder(self, schema: Schema, style: str) -> Encoder:
        """Return an unfitted encoder of the given `style`, which reads these inputs from a matrix of `schema`."""
        all_categories = schema.categories
        categories = [all_categories[source] if isinstance(source, int) else None for source in self.sources]
        uses_all_columns = self.sources == tuple(range(len(all_categories)))
        return Encoder(categories, self.names, style, None if uses_all_columns else self.sources)

    def select_columns(self, column_indices: Collection[int]) -> "PipelineInputs":
        """Return the formulas and the columns among `column_indices`, or all the inputs if that leaves none."""
        selected = [
            (source, name)
            for source, name in zip(self.sources, self.names, strict=True)
            if isinstance(source, str) or source in column_indices
        ]
        if not selected:
            return self
        sources, names = zip(*selected, strict=True)
        return PipelineInputs(sources, names)

    def find_date_indices(self, schema: Schema) -> list[int]:
        """Return the indices of the inputs that hold the serial days of a date in `schema`."""
        date_sources = {
            index
            for index, feature in enumerate(schema.features)
            if feature.is_date and feature.binarize_threshold is None
        }
        return [index for index, source in enumerate(self.sources) if source in date_sources]

    def get_directions(self, column_directions: Ints) -> list[int | None]:
        """Return each input's monotone direction under `column_directions`; None for a formula without one."""
        return [
            int(column_directions[source])
            if isinstance(source, int)
            else infer_monotone_direction(source, column_directions)
            for source in self.sources
        ]


class _InputCollector:
    """Accumulates the effects of a configuration's column steps on the columns of `schema`."""

    def __init__(self, schema: Schema) -> None:
        self._column_names = schema.names
        self._categories = schema.categories
        self._retained_indices = set(range(len(self._column_names)))
        self._texts_by_formula: dict[str, Any] = {}
        self._apply_to_steps: list[tuple[set[int], tuple[Any, ...]]] = []

    def add_column_step(self, step: Step) -> None:
        """Apply `step`, which is one of `COLUMN_STEPS`."""
        params = step.kwargs
        _check_param_names(step.name, params)
        column_indices = {
            get_column_index(name, self._column_names) for name in _to_tuple(params.get("columns", ()))
        }
        if step.name == ADD_FEATURE_STEP:
            self._add_formulas(params["formula"])
        elif step.name == APPLY_TO_STEP:
            self._apply_to_steps.append((column_indices, _to_tuple(params["steps"])))
        elif step.name == KEEP_COLUMNS_STEP:
            self._retained_indices &= column_indices
        else:
            self._retained_indices -= column_indices

    def extract_scorecard_lines(self, step: Step, earlier_steps: Sequence[Step]) -> Step:
        """Make the lines of the scorecard `step` the only inputs, and return `step` without them."""
        params = step.kwargs
        has_dropped_columns = len(self._retained_indices) < len(self._column_names)
        has_column_steps = has_dropped_columns or self._texts_by_formula or self._apply_to_steps
        if _find_feature_step(earlier_steps) or has_column_steps or "lines" not in params:
            training_only_names = [name for name in get_class_modules() if get_spec(name).is_training_only]
            raise InputError(
                f"Write {SCORECARD_STEP}(lines=[age > 30, ...]). It names its own columns, so only "
                f"{' or '.join(training_only_names)} may come before it."
            )
        self._retained_indices = set()
        self._add_formulas(params.pop("lines"))
        return Step(SCORECARD_STEP, tuple(params.items()))

    def check_binned_scorecard(self, earlier_steps: Sequence[Step]) -> None:
        """Raise an InputError if `earlier_steps` or the column steps would hide the table's values from a card."""
        feature_step = _find_feature_step(earlier_steps)
        if feature_step or self._apply_to_steps:
            raise InputError(
                f"{BINNED_SCORECARD_STEP} bins the table's own values, so "
                f"{feature_step.name if feature_step else APPLY_TO_STEP} cannot come before it. "
                f"Choose its columns with {KEEP_COLUMNS_STEP}, or add one with {ADD_FEATURE_STEP}."
            )

    def build_inputs(self) -> PipelineInputs:
        """Return the retained columns in the schema's order, followed by the formulas."""
        if not self._retained_indices and not self._texts_by_formula:
            raise NoColumnsError("The grammar leaves a learner no column. Keep at least one.")
        column_indices = sorted(self._retained_indices)
        column_names = [self._column_names[index] for index in column_indices]
        column_pipelines = []
        for named_indices, steps in self._apply_to_steps:
            input_indices = map(column_indices.index, sorted(named_indices & self._retained_indices))
            column_pipelines.append(ColumnPipeline(tuple(input_indices), steps))
        return PipelineInputs(
            sources=(*column_indices, *self._texts_by_formula),
            names=(*column_names, *map(str, self._texts_by_formula.values())),
            column_pipelines=tuple(column_pipelines),
        )

    def _add_formulas(self, texts: Any) -> None:
        for text in _to_tuple(texts):
            self._texts_by_formula[resolve_expression(text, self._column_names, self._categories)] = text


def split_column_steps(configuration: Configuration, schema: Schema) -> tuple[PipelineInputs, Configuration]:
    """Return the inputs that the column steps of `configuration` select from `schema`, and the remaining steps."""
    collector = _InputCollector(schema)
    remaining_steps: list[Step] = []
    for step in configuration:
        if step.name == SCORECARD_STEP:
            remaining_steps.append(collector.extract_scorecard_lines(step, remaining_steps))
        elif step.name == BINNED_SCORECARD_STEP:
            collector.check_binned_scorecard(remaining_steps)
            remaining_steps.append(step)
        elif step.name not in COLUMN_STEPS:
            remaining_steps.append(step)
        elif feature_step := _find_feature_step(remaining_steps):
            raise InputError(f"{step.name} names the table's columns, so put it before {feature_step.name}.")
        else:
            collector.add_column_step(step)
    if not remaining_steps:
        raise InputError(f"{configuration[-1].name} is not a learner. Follow it with `>> SomeClassifier()`.")
    return collector.build_inputs(), Configuration(remaining_steps)


def build_column_transformer(pipelines: Sequence[ColumnPipeline], origins: Ints) -> ColumnTransformer:
    """Return one transformer for all `pipelines`, whose steps are unfitted estimators.

    `origins` gives the input behind each encoded feature. Features that no pipeline takes pass through.
    """
    transformers = []
    is_passthrough = np.ones(len(origins), bool)
    for pipeline_index, pipeline in enumerate(pipelines):
        for step in pipeline.steps:
            if not hasattr(step, "transform"):
                raise InputError(f"ApplyTo's steps must be transformers, and {type(step).__name__} is none.")
        is_selected = np.isin(origins, pipeline.input_indices)
        is_passthrough &= ~is_selected
        feature_indices = np.flatnonzero(is_selected).tolist()
        transformers.append((f"chain{pipeline_index}", make_pipeline(*pipeline.steps), feature_indices))
    transformers.append(("rest", "passthrough", np.flatnonzero(is_passthrough).tolist()))
    return ColumnTransformer(transformers, sparse_threshold=0)


def build_table_columns(schema: Schema, matrix: Floats) -> list[TableColumn]:
    """Return the values that a grammar's terminals take for each column of `schema`. `matrix` holds no test row."""
    return [
        _describe_column(feature, values) for feature, values in zip(schema.features, matrix.T, strict=True)
    ]


def _describe_column(feature: Feature, values: Floats) -> TableColumn:
    labels = feature.labels
    if labels is not None:
        categories = tuple(label for label in labels if label not in (MISSING_CATEGORY, RARE_CATEGORY))
        return TableColumn(feature.name, (), categories, MISSING_CATEGORY in labels)
    # A date or a binarized column is stored as a number that the table does not show.
    is_plain_number = not feature.is_date and feature.binarize_threshold is None
    thresholds = tuple(find_cut_points(values, _CUT_POINT_COUNT)) if is_plain_number else ()
    return TableColumn(feature.name, thresholds, None, bool(np.isnan(values).any()))


def _find_feature_step(steps: Sequence[Step]) -> Step | None:
    """Return the first of `steps` that is fitted on the features, after which columns have no names."""
    return next((step for step in steps if not get_spec(step.name).is_training_only), None)


def _check_param_names(step_name: str, param_names: Collection[str]) -> None:
    """Raise an InputError unless `param_names` are exactly those that the column step `step_name` requires."""
    required_names = COLUMN_STEPS[step_name]
    unknown_names = [name for name in param_names if name not in required_names]
    missing_names = [name for name in required_names if name not in param_names]
    if unknown_names or missing_names:
        name = (unknown_names or missing_names)[0]
        hint = format_suggestion(name, set(required_names) - {name})
        raise InputError(f"{step_name} takes {' and '.join(required_names)}.{hint}")


def _to_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
