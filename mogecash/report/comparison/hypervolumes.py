"""Computes each run's hypervolume from a reference point that its study shares, and tests pairs of setups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from mogecash.evaluation.objectives import Objectives
from mogecash.metrics.metric import Metric
from mogecash.metrics.registry import MetricRegistry
from mogecash.metrics.significance import compute_pairwise_wilcoxon
from mogecash.report.comparison.studies import RunResult, Study
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class SharedObjectives(Objectives):
    """Objectives whose default reference point is overridden, by metric name, with `reference_overrides`."""

    reference_overrides: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def reference_point(self) -> Floats:
        """The reference point of the hypervolume, as losses."""
        default_objectives = Objectives(self.names, self.baseline_values, registry=self.registry)
        default_values = self.to_losses(default_objectives.reference_point)[0]
        values = [
            self.reference_overrides.get(name, default_value)
            for name, default_value in zip(self.names, default_values, strict=True)
        ]
        return self.to_losses(np.array(values))[0]


@dataclass(frozen=True)
class PairedTest:
    """A Wilcoxon test. `differences` holds, for each shared seed, the hypervolume of `setup` minus that of `versus`."""

    setup: str
    versus: str
    differences: Floats
    p_value: float

    @property
    def win_count(self) -> int:
        """The number of seeds on which `setup` has the higher hypervolume."""
        return int((self.differences > 0).sum())

    @property
    def loss_count(self) -> int:
        """The number of seeds on which `setup` has the lower hypervolume."""
        return int((self.differences < 0).sum())


@dataclass(frozen=True)
class Hypervolumes:
    """Each run's hypervolume for `objectives`, the primary and one gap, by setup label and then by seed."""

    objectives: Objectives
    by_setup: Mapping[str, Mapping[int, float]]

    @property
    def reference_values(self) -> Floats:
        """The reference point, as metric values."""
        return self.objectives.to_losses(self.objectives.reference_point)[0]

    @cached_property
    def tests(self) -> list[PairedTest]:
        """A test for each pair of setups that share a seed, with Bonferroni's correction.

        Each pair uses its own shared seeds, so that a setup with few runs does not weaken the other tests.
        """
        samples_by_pair = {}
        for setup, versus in combinations(self.by_setup, 2):
            samples = align_by_seed(self.by_setup[setup], self.by_setup[versus])
            if len(samples):
                samples_by_pair[setup, versus] = samples
        tests = []
        for (setup, versus), samples in samples_by_pair.items():
            p_value = min(compute_pairwise_wilcoxon(samples)[0, 1] * len(samples_by_pair), 1)
            tests.append(PairedTest(setup, versus, samples[:, 0] - samples[:, 1], p_value))
        return tests

    @property
    def min_seed_count(self) -> int:
        """The fewest seeds with which a test can be significant. Winning all of n has a p-value of 2 / 2**n."""
        return math.floor(math.log2(2 * max(len(self.tests), 1) / SIGNIFICANCE_LEVEL)) + 1


@lru_cache(maxsize=1)  # A study's conclusions and its tables both call this.
def compute_hypervolumes(study: Study) -> list[Hypervolumes]:
    """Return the hypervolumes of the runs of `study`, once for each of its gaps."""
    hypervolumes = []
    for gap_name in study.gap_names:
        objectives = build_shared_objectives(study, gap_name)
        by_setup = {}
        for label, results_by_seed in study.setups.items():
            by_setup[label] = {
                seed: objectives.compute_hypervolume(compute_losses(result, objectives))
                for seed, result in results_by_seed.items()
            }
        hypervolumes.append(Hypervolumes(objectives, by_setup))
    return hypervolumes


def build_shared_objectives(study: Study, gap_name: str) -> Objectives:
    """Return the primary objective of `study` and `gap_name`, with one reference point for all its runs."""
    names = (study.metric_names[0], gap_name)
    baseline_values = {
        name: float(np.mean([result.baseline_values.get(name, np.nan) for result in study.results]))
        for name in names
    }
    return SharedObjectives(
        names, baseline_values, registry=study.registry, reference_overrides=study.reference_overrides
    )


def compute_losses(result: RunResult, objectives: Objectives) -> Floats:
    """Return the losses in `objectives` of each model of `result` whose values are all defined."""
    losses = objectives.to_losses(np.column_stack([result.get_values(name) for name in objectives.names]))
    return losses[np.isfinite(losses).all(axis=1)]


def align_by_seed(*setups: Mapping[int, float]) -> Floats:
    """Return a (seed, setup) matrix of the values in `setups`, for the seeds that all of them have."""
    shared_seeds = set.intersection(*map(set, setups))
    return np.array([[values_by_seed[seed] for values_by_seed in setups] for seed in sorted(shared_seeds)])


def with_reference_point(studies: Sequence[Study], text: str) -> list[Study]:
    """Return `studies` with the reference point in `text`, the `METRIC=X,...` of --reference-point."""
    valid_names = list(dict.fromkeys(name for study in studies for name in study.metric_names))
    registry = MetricRegistry(tuple(plugin for study in studies for plugin in study.registry.plugins))
    overrides: dict[str, float] = {}
    for assignment in text.split(","):
        name, _, number = assignment.partition("=")
        try:
            value = float(number)
        except ValueError:
            raise InputError(
                f"Write --reference-point as METRIC=NUMBER,..., such as accuracy=0.5,spd=1, not {text!r}."
            ) from None
        metric = registry[registry.resolve_name(name)]
        if metric.name not in valid_names:
            raise InputError(
                f"These runs are not compared on {metric.name}. "
                f"Give --reference-point any of {', '.join(valid_names)}."
            )
        if metric.name in overrides:
            raise InputError(f"--reference-point names {metric.name} twice. Give it once.")
        _check_reference_value(metric, value)
        overrides[metric.name] = value
    return [replace(study, reference_overrides=overrides) for study in studies]


def _check_reference_value(metric: Metric, value: float) -> None:
    """Raise InputError unless `value` is in the range of `metric` and worse than its optimum."""
    low, high = metric.value_range
    if math.isfinite(value) and low <= value <= high and metric.to_loss(value) > 0:
        return
    if metric.greater_is_better:
        expected = f"at least {low:g} and below {high:g}"
    elif high < math.inf:
        expected = f"above {low:g} and at most {high:g}"
    else:
        expected = f"above {low:g}"
    raise InputError(
        f"The reference point's {metric.name} cannot be {value:g}. "
        f"Give the worst figure that should still count: {expected}."
    )
