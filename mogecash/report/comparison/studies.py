"""Groups runs into studies, whose runs are comparable, and setups, whose runs differ only in the seed."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mogecash.config.builder import build_config, get_implied_options
from mogecash.config.run_config import DEFAULT_OBJECTIVES, OPTIONS, RunConfig
from mogecash.metrics.contingency import LABELED, MIN_ROWS
from mogecash.metrics.registry import MetricRegistry
from mogecash.storage.front import SplitName
from mogecash.storage.journal import get_file_stem
from mogecash.storage.run_directory import REBUILD_HINT, RunDirectory
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

# A study is identified by the roles that these options resolve to, so naming a column equals having it detected.
_ROLE_OPTIONS = (
    "target",
    "positive",
    "protected",
    "group_probabilities",
    "audit",
    "drop",
    "keep",
    "categorical",
    "numeric",
    "group_by",
    "incumbent",
)
_STUDY_OPTIONS = ("weight", "split_by", "reference", "cost")  # They determine what a metric value means.
_NON_SETUP_OPTIONS = (*_ROLE_OPTIONS, *_STUDY_OPTIONS, "test_size", "min_rows", "seed", "jobs", "scheduler")
# If setups differ in one of these, each label shows its value, even if that is the default.
_ALWAYS_LABELED_OPTIONS = ("preset", "objectives", "mode")
_TABLE_DIGEST_LENGTH = 8
_START_DIGEST_LENGTH = 6

Properties = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class RunResult:
    """One finished run. `values_by_metric` holds each model's value on `split_name`, or NaN if it is undefined."""

    path: Path
    config: RunConfig
    study_properties: Properties
    setup_properties: Properties
    table_name: str
    grammar_name: str
    library_versions: Properties
    split_name: SplitName
    baseline_values: Mapping[str, float]
    values_by_metric: Mapping[str, Floats]
    learners_by_model: Sequence[frozenset[str]]

    @property
    def model_count(self) -> int:
        """The number of models on the front."""
        return len(self.learners_by_model)

    def get_values(self, metric_name: str) -> Floats:
        """Return each model's value of `metric_name`. All are NaN if it is a plugin of other runs only."""
        if metric_name not in self.values_by_metric:
            return np.full(self.model_count, np.nan)
        return self.values_by_metric[metric_name]


@dataclass(frozen=True, eq=False)
class Study:
    """Comparable runs, by setup label and then by seed. `reference_overrides` comes from --reference-point."""

    title: str
    setups: Mapping[str, Mapping[int, RunResult]]
    reference_overrides: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def results(self) -> list[RunResult]:
        """The runs of all the setups."""
        return [result for results_by_seed in self.setups.values() for result in results_by_seed.values()]

    @property
    def split_name(self) -> SplitName:
        """The split on which the runs are compared."""
        return self.results[0].split_name

    @cached_property
    def registry(self) -> MetricRegistry:
        """The metrics of all the runs."""
        plugins = {plugin.name: plugin for result in self.results for plugin in result.config.metric_plugins}
        for result in self.results:
            for plugin in result.config.metric_plugins:
                if plugin.greater_is_better != plugins[plugin.name].greater_is_better:
                    raise InputError(
                        f"The runs disagree on which direction of {plugin.name} is better, so it is not one metric. "
                        f"Leave out {result.path}, or the runs that differ from it."
                    )
        return MetricRegistry(tuple(plugins.values()))

    @cached_property
    def metric_names(self) -> list[str]:
        """The primary objective, then the other objectives of any setup, or the default gaps if there are none."""
        objectives = dict.fromkeys(name for result in self.results for name in result.config.objectives)
        primary_name = self.registry.get_primary_objective(
            [name for name in self.registry if name in objectives]
        )
        other_names = [name for name in objectives if name != primary_name]
        return [primary_name, *(other_names or DEFAULT_OBJECTIVES[1:])]

    @property
    def gap_names(self) -> list[str]:
        """The metrics that are paired, one at a time, with the primary objective."""
        return self.metric_names[1:]


def group_runs(paths: Iterable[Path]) -> tuple[list[Study], list[str]]:
    """Return the studies formed by the run directories in `paths`, and warnings about the runs."""
    results_by_study: dict[str, dict[str, dict[int, RunResult]]] = {}
    warnings = []
    for path in paths:
        try:
            result = read_result(path)
        except InputError as error:
            warnings.append(f"Left out: {error}")
            continue
        results_by_setup = results_by_study.setdefault(_to_key(result.study_properties), {})
        results_by_seed = results_by_setup.setdefault(_to_key(result.setup_properties), {})
        original = results_by_seed.setdefault(result.config.seed, result)
        if original is not result:
            warnings.append(f"Left out: {path} repeats {original.path}, with the same settings and seed.")
    if not results_by_study:
        raise InputError("\n".join(["There is no finished run to compare.", *warnings]))

    setups_by_study = [list(results_by_setup.values()) for results_by_setup in results_by_study.values()]
    titles = _format_study_titles([_get_first_result(setups[0]) for setups in setups_by_study])
    studies = []
    for title, setups in zip(titles, setups_by_study, strict=True):
        labels = _format_setup_labels([_get_first_result(results_by_seed) for results_by_seed in setups])
        studies.append(Study(title, dict(zip(labels, setups, strict=True))))
    return studies, warnings + _describe_inconsistencies(studies)


def _describe_inconsistencies(studies: Sequence[Study]) -> list[str]:
    """Return warnings about library versions that vary within one of `studies`, and about how they differ."""
    warnings = []
    for study in studies:
        libraries = _find_varying_properties([result.library_versions for result in study.results])
        if libraries:
            warnings.append(f"The runs on {study.title} used different releases of {', '.join(libraries)}.")
    if len(studies) > 1:
        names = _find_varying_properties([study.results[0].study_properties for study in studies])
        warnings.append(
            f"The runs fall into {len(studies)} sets that are not comparable, and are shown apart. "
            f"They differ in: {', '.join(names)}."
        )
    return warnings


def read_result(path: Path) -> RunResult:
    """Return the result of the run directory `path`. Raise InputError if the run is unfinished or damaged."""
    run = RunDirectory(path)
    try:
        if not run.is_finished:
            raise InputError(f"{path} is unfinished. Repeat its command with --resume.")
        return _build_result(run)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is damaged. {REBUILD_HINT}") from None


def _build_result(run: RunDirectory) -> RunResult:
    metadata = run.metadata
    config = run.config
    front = run.front
    has_unknown_objective = not set(config.objectives) <= set(config.metrics)
    if not front.models or has_unknown_objective:
        raise ValueError("The run has no model, or has an unknown objective.")
    split_name: SplitName = "test" if "test" in front.contingency_tables else "val"
    class_sizes = front.contingency_tables[split_name].sizes[LABELED].sum(axis=1)
    return RunResult(
        path=run.path,
        config=config,
        study_properties=_describe_study(run),
        setup_properties=_describe_setup(run),
        table_name=Path(metadata.data.name).name,
        grammar_name=Path(metadata.grammar_name).name,
        library_versions=_format_properties(metadata.library_versions),
        split_name=split_name,
        baseline_values=front.baseline_values | {"accuracy": float(class_sizes.max() / class_sizes.sum())},
        values_by_metric={
            name: np.array([model.get_value(split_name, name) for model in front.models], dtype=np.float64)
            for name in config.metrics
        },
        learners_by_model=[frozenset(model.learner.split("+")) for model in front.models],
    )


def _describe_study(run: RunDirectory) -> Properties:
    """Return the properties of `run` that another run must share to be comparable with it."""
    metadata = run.metadata
    roles = metadata.roles
    options = _describe_options(run.config)
    properties = {
        "table": metadata.data.digest,
        "target": roles.target.name,
        "positive": roles.target.favorable,
        "protected": sorted([*roles.protected, *run.config.format_option("group_probabilities")]),
        "audit": sorted(roles.audit),
        "features": sorted(roles.features),
        "group-by": roles.group_by,
        **{name.replace("_", "-"): options[name] for name in _STUDY_OPTIONS},
        "tests": sorted(roles.group_conditions.items()),
        "test-data": metadata.data.test_digest,
        "test-size": run.config.test_size,
        "split": metadata.split_version,
        "min-rows": _get_effective_min_rows(run),  # It determines which groups enter a gap.
    }
    return _format_properties(properties)


def _describe_setup(run: RunDirectory) -> Properties:
    """Return the properties of `run` that another run of its study must share to be in the same setup."""
    options = _describe_options(run.config)
    properties = {name: value for name, value in options.items() if name not in _NON_SETUP_OPTIONS}
    start = run.config.start
    properties["start"] = (
        f"{len(start)} genomes ({get_file_stem(start)[:_START_DIGEST_LENGTH]})" if start else None
    )
    properties["grammar"] = run.metadata.grammar_digest
    return _format_properties(properties)


def _describe_options(config: RunConfig) -> dict[str, Any]:
    """Return the options of `config` by name, with each list as its command-line texts."""
    options = {
        name: config.format_option(name) if OPTIONS[name].value_type.is_repeatable else value
        for name, value in config.get_options().items()
        if name not in ("upper_bounds", "lower_bounds")
    }
    return options | {"limits": config.limits}


def _get_effective_min_rows(run: RunDirectory) -> int:
    """Return the --min-rows of `run`. A preset's value counts as the default if the same groups enter the gaps."""
    if run.config.preset:
        default_groups = run.front.contingency_tables["val"].find_eligible_groups(MIN_ROWS)
        if all(
            np.array_equal(default_groups[key], groups) for key, groups in run.front.eligible_groups.items()
        ):
            return MIN_ROWS
    return run.config.min_rows or MIN_ROWS


def _format_study_titles(results: Sequence[RunResult]) -> list[str]:
    """Return a title for each of `results`, which holds one run of each study.

    A title names the table and the roles, and the properties that distinguish studies which share those.
    """
    titles = []
    for result in results:
        title = _format_base_title(result)
        similar_studies = [other.study_properties for other in results if _format_base_title(other) == title]
        properties = dict(result.study_properties)
        properties["table"] = properties["table"][:_TABLE_DIGEST_LENGTH]
        properties["features"] = _format_distinct_features(result.study_properties, similar_studies)
        for name in _find_varying_properties(similar_studies):
            title += f", {name}={properties[name]}"
        titles.append(title)
    return titles


def _format_base_title(result: RunResult) -> str:
    return (
        f"{result.table_name}: {result.study_properties['target']} by {result.study_properties['protected']}"
    )


def _format_distinct_features(study: Properties, similar_studies: Sequence[Properties]) -> str:
    """Return "common", joined with the features of `study` that some of `similar_studies` lack."""
    common_features = set.intersection(*(set(other["features"].split(",")) for other in similar_studies))
    distinct_features = [name for name in study["features"].split(",") if name not in common_features]
    return "+".join(["common", *distinct_features])


def _format_setup_labels(results: Sequence[RunResult]) -> list[str]:
    """Return a distinct label for each of `results`, which holds one run of each setup of a study."""
    varying_names = _find_varying_properties([result.setup_properties for result in results])
    labels = [_format_setup_label(result, varying_names) for result in results]
    # Labels can still collide, for instance if a grammar was edited between runs.
    label_counts = Counter(labels)
    return [
        f"{label} (as in {result.path})" if label_counts[label] > 1 else label
        for label, result in zip(labels, results, strict=True)
    ]


def _format_setup_label(result: RunResult, varying_names: Sequence[str]) -> str:
    """Return the method of `result`, followed by its non-default values of the properties in `varying_names`."""
    config = result.config
    implied_options = get_implied_options(config.preset, config.method)
    default_config = replace(build_config(preset=config.preset), **implied_options)
    defaults = _format_properties(_describe_options(default_config))
    parts = [config.method]
    if "grammar" in varying_names and result.grammar_name:
        parts.append(result.grammar_name)
    for name in varying_names:
        value = result.setup_properties[name]
        if name in ("method", "grammar") or value == "none":
            continue
        if name in _ALWAYS_LABELED_OPTIONS or value != defaults[name]:
            parts.append(f"{name.replace('_', '-')}={value}")
    return " ".join(parts)


def _find_varying_properties(property_sets: Sequence[Properties]) -> list[str]:
    """Return the names in the first of `property_sets` whose values are not the same in all of them."""
    return [
        name for name in property_sets[0] if len({properties.get(name) for properties in property_sets}) > 1
    ]


def _format_properties(properties: Mapping[str, Any]) -> dict[str, str]:
    return {name: _format_property(value) for name, value in properties.items()}


def _format_property(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "none"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value)


def _to_key(properties: Properties) -> str:
    return json.dumps(properties, sort_keys=True)


def _get_first_result(results_by_seed: Mapping[int, RunResult]) -> RunResult:
    return next(iter(results_by_seed.values()))
