"""The description of saved models: everything that they need besides their fitted estimators."""

from dataclasses import dataclass
from typing import Any

from mogecash.data.groups import Grouping
from mogecash.data.schema import Schema
from mogecash.data.target import Target
from mogecash.models.calibration import Calibration
from mogecash.models.drift import Bins
from mogecash.models.membership import Group
from mogecash.models.origin import ModelOrigin
from mogecash.models.rules import DecisionRule


@dataclass(frozen=True)
class ModelMetadata:
    """One saved model: a weighted average of fits, and the rule that turns its score into a decision."""

    configuration: str
    members: tuple[tuple[str, float], ...]  # The name and the weight of each fit.
    rule: DecisionRule
    calibration: Calibration | None  # None in formats 1 and 2, until they are refitted.
    score_bins: Bins | None  # The training distribution of its margins. None in formats 1 and 2.


@dataclass(frozen=True)
class BundleMetadata:
    """The models of a run by id, and what they share."""

    mode: str
    target: Target
    schema: Schema
    groupings: tuple[Grouping, ...]  # The protected columns, in aware mode.
    groups: tuple[Group, ...]  # The groups that a rule's offsets refer to.
    membership_fit_names: tuple[tuple[str, ...], ...]  # For each group, the fits that estimate membership.
    # The training distribution of each feature. None in formats 1 and 2.
    feature_bins: tuple[Bins, ...] | None
    background: list[list[Any]] | None  # For explanations. None in formats 1 and 2, until they are refitted.
    origin: ModelOrigin
    is_refitted: bool  # Whether each fit was made on all non-test rows, not on each fold.
    saved_fold_indices: dict[str, int]  # By name, the fits for which one fold's model was saved instead.
    models: dict[str, ModelMetadata]
