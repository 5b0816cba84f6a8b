"""Cross-validation of one configuration on the non-test rows, with the caches that a worker's fits share."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mogecash.data.schema import Schema
from mogecash.evaluation.column_steps import (
    APPLY_TO_STEP,
    SCORECARD_STEP,
    ColumnPipeline,
    PipelineInputs,
    build_column_transformer,
    build_table_columns,
    split_column_steps,
)
from mogecash.evaluation.equivalence import canonicalize_configuration
from mogecash.evaluation.feature_preselection import WIDE_TABLE_COLUMN_COUNT, preselect_features
from mogecash.evaluation.monotone_inputs import ColumnShapes
from mogecash.evaluation.neighbor_cache import VOTING_PARAMS, NeighborCache
from mogecash.evaluation.outcome_effects import fit_outcome_effects
from mogecash.grammar import Configuration, Step, Value
from mogecash.grammar.terminals import TableColumn
from mogecash.learners.additive import MAX_WIDTH, BinnedFeatures, compute_max_width
from mogecash.learners.complexity import contains_training_rows
from mogecash.learners.mitigation import TrainingTargets, compute_tilt_direction
from mogecash.learners.monotone import find_non_monotone_step
from mogecash.learners.registry import EstimatorRegistry
from mogecash.learners.specs import get_class_spec, get_spec
from mogecash.learners.training import (
    check_pipeline,
    choose_encoding_style,
    fit_pipeline,
    predict_scores,
    uses_sensitive_features,
)
from mogecash.metrics.labels import GroupedLabels
from mogecash.models.encoding import Encoder
from mogecash.models.fit import FoldEnsemble, FoldModel
from mogecash.models.rules import RULE_STEP
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

SMALL_TABLE_ROW_COUNT = 8_000
_MAX_CACHED_BYTES = 400_000_000


class _EncodedFold(NamedTuple):
    """An encoder fitted on a fold, and that fold's features: matrices, or `BinnedFeatures` columns."""

    encoder: Encoder
    train_features: Any
    validation_features: Any


@dataclass(eq=False)
class CrossValidator:
    """Fits configurations on the folds of `matrix`. Encodings, tilt directions and neighbor queries are cached.

    Attributes
    ----------
    folds : sequence of tuple
        The training and the validation row indices of each fold. Every training row has an outcome.
    rate : float or None
        The selection rate at which tilts close a gap; by default, the base rate.
    directions : array or None
        For each column: 1 or -1 if scores must be monotone in it, and otherwise 0. None without any constraint.
    shapes : ColumnShapes
        The constraints on categories, on blanks, and on numbers with a turning point.
    is_neutral : bool
        Whether no fit may read the protected groups.
    uses_preselection : bool
        Whether costly learners get only the preselected columns of a wide table.
    shares_seeds : bool
        Whether equivalent configurations get one seed. The models of formats 1 to 3 were fitted without that.
    unlabeled_indices : mapping of int to array
        By fold index, the rows that would be training rows if they had an outcome. Only tilts read them.
    """

    matrix: Floats
    schema: Schema
    labels: GroupedLabels
    folds: Sequence[tuple[Ints, Ints]]
    registry: EstimatorRegistry
    seed: int
    rate: float | None = None
    directions: Ints | None = None
    shapes: ColumnShapes = field(default_factory=ColumnShapes)
    is_neutral: bool = False
    uses_preselection: bool = False
    shares_seeds: bool = True
    unlabeled_indices: Mapping[int, Ints] = field(default_factory=dict)
    _preselected_columns: dict[int, set[int]] = field(default_factory=dict, init=False)
    _binned_folds: dict[int, tuple[BinnedFeatures, BinnedFeatures]] = field(default_factory=dict, init=False)
    _encoded_folds: dict[tuple[int, str], _EncodedFold] = field(default_factory=dict, init=False)
    _fold_shapes: dict[int, ColumnShapes] = field(default_factory=dict, init=False)
    _tilt_directions: dict[tuple[int, str], Floats] = field(default_factory=dict, init=False)
    _neighbor_cache: NeighborCache = field(default_factory=NeighborCache, init=False)

    @cached_property
    def validation_indices(self) -> Ints:
        """The row index of each out-of-fold score."""
        return np.concatenate([indices for _, indices in self.folds])

    @cached_property
    def terminals(self) -> list[TableColumn]:
        """The values that a grammar's terminals take for each column."""
        return build_table_columns(self.schema, self.matrix)

    @cached_property
    def supports_binning(self) -> bool:
        """Whether the table has few enough cut points and categories to be binned."""
        return compute_max_width(len(self.matrix), self.schema.categories) <= MAX_WIDTH

    def replace_folds(self, folds: Sequence[tuple[Ints, Ints]]) -> "CrossValidator":
        """Return a copy with `folds`, whose training rows may include rows without an outcome."""
        is_labeled = self.labels.is_labeled
        return replace(
            self,
            folds=[(train[is_labeled[train]], validation) for train, validation in folds],
            unlabeled_indices={index: train[~is_labeled[train]] for index, (train, _) in enumerate(folds)},
        )

    def get_population_indices(self, fold_index: int) -> Ints:
        """Return the training rows of `fold_index`, followed by its `unlabeled_indices`."""
        train_indices, _ = self.folds[fold_index]
        return np.concatenate([train_indices, self.unlabeled_indices.get(fold_index, train_indices[:0])])

    def fit(self, configuration: Configuration, values: Floats | None = None) -> FoldEnsemble:
        """Fit `configuration` on each fold, with `values` as the targets if given, and otherwise the labels."""
        return FoldEnsemble([self.fit_fold(configuration, index, values) for index in range(len(self.folds))])

    def fit_fold(
        self, configuration: Configuration, fold_index: int, values: Floats | None = None
    ) -> FoldModel:
        """Return the model that `fit` gives for `configuration` and `values` on `fold_index`."""
        if values is None:
            values = self.labels.y.astype(float)
        return self._fit_steps(fold_index, *self._split_inputs(configuration), values)

    def predict_out_of_fold(self, fit: FoldEnsemble) -> Floats:
        """Return the scores of each fold model of `fit` for its validation rows, in `validation_indices` order."""
        return np.concatenate([self.predict_fold(model, index) for index, model in enumerate(fit.folds)])

    def predict_fold(self, model: FoldModel, fold_index: int) -> Floats:
        """Return the scores of `model`, which was fitted on `fold_index`, for that fold's validation rows."""
        encoded = self._encode_for_learner(fold_index, model.encoder, model.learner)
        shares_queries = get_class_spec(model.learner).shares_neighbor_queries
        predict = self._neighbor_cache.predict_scores if shares_queries else predict_scores
        scores = np.asarray(predict(model.steps, encoded.validation_features), np.float32)
        if not np.isfinite(scores).all():
            raise InputError("The learner gave scores that are not finite numbers.")
        return scores

    def needs_preselection(self, inputs: PipelineInputs, steps: Configuration) -> bool:
        """Return whether `steps` are fitted on only the preselected columns among `inputs`."""
        return (
            self.uses_preselection
            and get_spec(steps.learner.name).uses_preselection
            and len(inputs.sources) > WIDE_TABLE_COLUMN_COUNT
            and not inputs.column_pipelines
        )

    def find_unsupported_step(self, configuration: Configuration) -> tuple[str, str] | None:
        """Return the name of a step of `configuration` that this problem rules out and the reason, or None.

        Invalid column steps raise an InputError.
        """
        inputs, steps = self._split_inputs(configuration)
        if get_spec(steps.learner.name).accepts_binned_columns and not self.supports_binning:
            return steps.learner.name, f"the table has over {MAX_WIDTH:,} cuts and categories"
        if self.directions is None and not self.is_neutral:
            return None
        try:
            estimators = build_pipeline(steps, self.registry, seed=0)
        except InputError:  # An invalid step is reported by its own fit.
            return None
        if self.is_neutral:
            for estimator in estimators:
                if uses_sensitive_features(estimator):
                    return type(estimator).__name__, "--mode neutral lets no step train on groups"
        if self.directions is None:
            return None
        name = find_non_monotone_step(estimators) or self._find_non_monotone_input(inputs)
        return (name, "they cannot keep --monotone") if name else None

    def allows_formula(self, formula: str) -> bool:
        """Return whether an input computed by `formula` can keep the constraints of --monotone."""
        return self.directions is None or self.shapes.allows_formula(formula, self.directions)

    def is_mitigated(self, configuration: Configuration) -> bool:
        """Return whether a step of the valid `configuration` reads the protected groups in training."""
        _, steps = split_column_steps(configuration, self.schema)
        return any(map(uses_sensitive_features, build_pipeline(steps, self.registry, seed=0)))

    def get_binned_fold(self, fold_index: int) -> tuple[BinnedFeatures, BinnedFeatures]:
        """Return the training and validation rows of `fold_index`, binned for additive models of any columns."""
        if fold_index not in self._binned_folds:
            train_indices, validation_indices = self.folds[fold_index]
            train_bins = BinnedFeatures.from_features(self.matrix[train_indices], self._categorical_indices)
            self._binned_folds[fold_index] = (
                train_bins,
                train_bins.bin_features(self.matrix[validation_indices]),
            )
        return self._binned_folds[fold_index]

    def build_targets(self, fold_index: int) -> TrainingTargets:
        """Return the untilted targets for the training rows of `fold_index`."""
        labels = self._train_labels[fold_index]
        weights = None if labels.weights is None else labels.weights / labels.weights.mean()
        get_tilt_direction = partial(self._get_tilt_direction, fold_index)
        return TrainingTargets(labels, get_tilt_direction, labels.y.astype(float), weights)

    def mask_monotone_columns(self) -> "CrossValidator":
        """Return a copy whose monotone columns are zero, so that membership estimates cannot oppose them."""
        if self.directions is None:
            return self
        is_constrained = self.directions != 0
        is_constrained[list(self.shapes.recodings)] = True
        matrix = np.where(is_constrained, np.float32(0), self.matrix)
        return replace(self, matrix=matrix, directions=None, shapes=ColumnShapes())

    def contains_training_data(self, fit: FoldEnsemble) -> bool:
        """Return whether training rows can be read back from `fit`."""
        model = fit.folds[0]
        return contains_training_rows(model.steps, self._encode_fold(0, model.encoder).train_features)

    @cached_property
    def _train_labels(self) -> list[GroupedLabels]:
        return [self.labels.take_rows(train_indices) for train_indices, _ in self.folds]

    @property
    def _categorical_indices(self) -> list[int]:
        return self._build_full_encoder("native").categorical_feature_indices

    def _split_inputs(self, configuration: Configuration) -> tuple[PipelineInputs, Configuration]:
        """Return the inputs and other steps of `configuration`. A card loses the rules that --monotone forbids."""
        inputs, steps = split_column_steps(configuration, self.schema)
        if self.directions is None or steps.learner.name != SCORECARD_STEP:
            return inputs, steps
        # With many constrained columns, nearly every random card has such a rule.
        allowed_lines = [
            (source, name)
            for source, name in zip(inputs.sources, inputs.names, strict=True)
            if self.allows_formula(str(source))
        ]
        return PipelineInputs(*zip(*allowed_lines, strict=True)) if allowed_lines else inputs, steps

    def _fit_steps(
        self, fold_index: int, inputs: PipelineInputs, steps: Configuration, values: Floats
    ) -> FoldModel:
        seed = self._derive_seed(fold_index, steps)
        estimators = build_pipeline(steps, self.registry, seed)
        if self.needs_preselection(inputs, steps):
            inputs = inputs.select_columns(self._preselect_columns(fold_index))
        inputs, input_directions = self._constrain_inputs(fold_index, inputs, estimators[-1])
        style = "scaled" if inputs.column_pipelines else choose_encoding_style(estimators)
        encoder = inputs.build_encoder(self.schema, style)
        encoder, features, _ = self._encode_for_learner(fold_index, encoder, estimators[-1])
        if inputs.column_pipelines:
            pipelines = [self._build_column_pipeline(pipeline, seed) for pipeline in inputs.column_pipelines]
            estimators.insert(0, build_column_transformer(pipelines, encoder.get_input_indices()))
        train_indices, _ = self.folds[fold_index]
        targets = replace(self.build_targets(fold_index), values=values[train_indices])
        directions = None
        if input_directions is not None:
            directions = encoder.map_to_features(input_directions, features.shape[1])
        fitted_steps = fit_pipeline(
            estimators,
            features,
            targets,
            encoder.categorical_feature_indices,
            seed,
            directions,
            date_indices=inputs.find_date_indices(self.schema),
            selection_rate=self.rate,
            category_orders=self.shapes.get_input_orders(inputs),
        )
        return FoldModel(encoder, fitted_steps)

    def _constrain_inputs(
        self, fold_index: int, inputs: PipelineInputs, learner: Any
    ) -> tuple[PipelineInputs, Ints | None]:
        """Return the `inputs` with which `learner` keeps --monotone on `fold_index`, and their directions."""
        if self.directions is None:
            return inputs, None
        if get_class_spec(learner).takes_fit_context:  # It keeps the shapes of the table's own columns.
            return inputs, np.array(inputs.get_directions(self.directions))
        return self._get_fold_shapes(fold_index).recode_inputs(inputs, self.directions)

    def _get_fold_shapes(self, fold_index: int) -> ColumnShapes:
        """Return `shapes` with categories ordered on the training rows of `fold_index`, so scores stay out of fold."""
        if not self.shapes.outcome_ordered_indices:
            return self.shapes
        if fold_index not in self._fold_shapes:
            train_indices, _ = self.folds[fold_index]
            fit = fit_outcome_effects(self.matrix[train_indices], self.schema, self._train_labels[fold_index])
            self._fold_shapes[fold_index] = self.shapes.reorder_categories(fit, self.schema)
        return self._fold_shapes[fold_index]

    def _find_non_monotone_input(self, inputs: PipelineInputs) -> str | None:
        """Return a description of what in `inputs` could break the constraints of --monotone, or None."""
        if not all(self.allows_formula(source) for source in inputs.sources if isinstance(source, str)):
            return "lines and features that go both ways"
        return APPLY_TO_STEP if inputs.column_pipelines else None

    def _derive_seed(self, fold_index: int, steps: Configuration) -> int:
        """Return a 31-bit seed that depends only on the run's seed, `fold_index` and the text of `steps`."""
        if self.shares_seeds:
            steps = _strip_voting_params(canonicalize_configuration(steps, self.registry.plugins))
        digest = hashlib.sha256(f"{self.seed} {fold_index} {steps}".encode()).digest()
        return int.from_bytes(digest[:4]) >> 1

    def _preselect_columns(self, fold_index: int) -> set[int]:
        """Return the columns preselected on the training rows of `fold_index`, so its scores stay out of fold."""
        if fold_index not in self._preselected_columns:
            train_indices, _ = self.folds[fold_index]
            self._preselected_columns[fold_index] = preselect_features(
                self.matrix[train_indices],
                self._train_labels[fold_index],
                self._categorical_indices,
                uses_groups=not self.is_neutral,
            )
        return self._preselected_columns[fold_index]

    def _build_full_encoder(self, style: str) -> Encoder:
        return Encoder(self.schema.categories, self.schema.names, style)

    def _build_column_pipeline(self, pipeline: ColumnPipeline, seed: int) -> ColumnPipeline:
        estimators = tuple(_build_value(step, self.registry, seed) for step in pipeline.steps)
        return ColumnPipeline(pipeline.input_indices, estimators)

    def _encode_for_learner(self, fold_index: int, encoder: Encoder, learner: Any) -> _EncodedFold:
        """Return the features of `fold_index` under `encoder`; as binned columns if `learner` takes those."""
        if get_class_spec(learner).accepts_binned_columns and encoder.style == "native":
            sources = encoder.sources or range(len(self.schema.names))
            column_indices = [source for source in sources if isinstance(source, int)]
            if len(column_indices) == len(sources):  # Formulas have no cached bins.
                train_bins, validation_bins = self.get_binned_fold(fold_index)
                return _EncodedFold(
                    encoder,
                    train_bins.select_columns(column_indices),
                    validation_bins.select_columns(column_indices),
                )
        return self._encode_fold(fold_index, encoder)

    def _encode_fold(self, fold_index: int, encoder: Encoder) -> _EncodedFold:
        """Return a copy of `encoder` fitted on `fold_index`, with that fold's feature matrices."""
        # Column subsets and formulas are too many to cache, so they share one entry for each fold.
        key = fold_index, "latest" if encoder.sources else encoder.style
        cached = self._encoded_folds.get(key)
        if cached and _is_same_encoding(cached.encoder, encoder):
            return cached
        if self._count_cached_bytes() > _MAX_CACHED_BYTES:
            self._encoded_folds.clear()
        train_indices, validation_indices = self.folds[fold_index]
        train_inputs = encoder.gather_columns(self.matrix[train_indices])
        validation_inputs = encoder.gather_columns(self.matrix[validation_indices])
        encoder = copy(encoder).fit(train_inputs)
        encoded = _EncodedFold(encoder, encoder.transform(train_inputs), encoder.transform(validation_inputs))
        self._encoded_folds[key] = encoded
        return encoded

    def _count_cached_bytes(self) -> int:
        return sum(
            encoded.train_features.nbytes + encoded.validation_features.nbytes
            for encoded in self._encoded_folds.values()
        )

    def _get_tilt_direction(self, fold_index: int, fairness_constraint: str) -> Floats:
        key = fold_index, fairness_constraint
        if key not in self._tilt_directions:
            encoder, features, _ = self._encode_fold(fold_index, self._build_full_encoder("scaled"))
            labels = self._train_labels[fold_index]
            row_indices = self.get_population_indices(fold_index)
            if len(row_indices) > len(labels):
                features = encoder.transform(encoder.gather_columns(self.matrix[row_indices]))
                labels = self.labels.take_rows(row_indices)
            self._tilt_directions[key] = compute_tilt_direction(
                features, labels, fairness_constraint, self.rate
            )
        return self._tilt_directions[key]


def build_pipeline(configuration: Configuration, registry: EstimatorRegistry, seed: int) -> list[Any]:
    """Return unfitted estimators from `registry`, seeded with `seed`, for a `configuration` without its rule."""
    if not configuration or any(step.name == RULE_STEP for step in configuration):
        raise InputError(f"{RULE_STEP} must be the last step, after a learner.")
    estimators = [_build_value(step, registry, seed) for step in configuration]
    check_pipeline(estimators)
    return estimators


def _build_value(value: Value, registry: EstimatorRegistry, seed: int) -> Any:
    """Return `value` with each step in it, however deeply nested, replaced by an estimator."""
    if isinstance(value, Step):
        params = {name: _build_value(param, registry, seed) for name, param in value.params}
        return registry.build_estimator(value.name, params, seed)
    if not isinstance(value, tuple):
        return value
    items = [_build_value(item, registry, seed) for item in value]
    # scikit-learn requires a list for named estimators, as in [(a, SVC()), (b, Ridge())].
    return items if any(map(_is_named_estimator, value)) else tuple(items)


def _strip_voting_params(configuration: Configuration) -> Configuration:
    """Return `configuration` without `VOTING_PARAMS`, since fits that share a query need the same training noise."""
    learner = configuration.learner
    if not get_spec(learner.name).shares_neighbor_queries:
        return configuration
    params = tuple((name, value) for name, value in learner.params if name not in VOTING_PARAMS)
    return configuration.with_learner(Step(learner.name, params))


def _is_named_estimator(value: Any) -> bool:
    return isinstance(value, tuple) and any(isinstance(item, Step) for item in value)


def _is_same_encoding(first: Encoder, second: Encoder) -> bool:
    return first.style == second.style and first.sources == second.sources and first.names == second.names
