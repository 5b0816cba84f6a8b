"""The stored form of a RunConfig, under the key "settings" of run.json and of a model's origin."""

from collections.abc import Sequence

import msgspec

from mogecash.config.run_config import RunConfig, parse_option
from mogecash.config.value_types import MetricBound
from mogecash.metrics.plugins import MetricPlugin
from mogecash.metrics.registry import MetricRegistry


class StoredLimit(msgspec.Struct, frozen=True):
    """A lower bound on a metric that is maximized, or an upper bound on any other; the opposite if `is_reversed`."""

    metric: str
    bound: float
    is_reversed: bool = msgspec.field(default=False, name="reverse")


class StoredConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The options of a run. A default is what an earlier format meant by leaving the key out.

    The scheduler is never stored, so that a stranger's file cannot name a machine to connect to.
    """

    target: str | None
    positive: str | None
    protected: tuple[str, ...]
    group_probabilities: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    reference: tuple[str, ...] = ()
    intersections: bool = False
    audit: tuple[str, ...] | None
    drop: tuple[str, ...]
    keep: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    group_by: str | None
    weight: str | None = None
    incumbent: str | None
    positive_decision: str | None = None
    rate: float | str | None = None
    cost: tuple[str, ...] = ()
    monotone: tuple[str, ...] = ()
    objectives: tuple[str, ...]
    limits: tuple[StoredLimit, ...]
    mode: str
    method: str
    preset: str | None
    population: int
    generations: int | None
    screening: bool = True
    ge: tuple[str, ...] = ()
    starting_genomes: bool = True
    start: tuple[str, ...] = ()
    shrinkage: bool = True
    configuration: str | None = None
    time: float | None
    fit_timeout: float | None
    test_size: float
    allow_changes: bool = False
    split_by: str | None = None
    folds: int | None
    min_rows: int | None
    front_size: int
    seed: int
    jobs: int | None
    plugins: tuple[str, ...]


# These are stored as their command-line texts. All others but `limits` are stored as they are.
_TEXT_OPTIONS = ("group_probabilities", "reference", "missing", "cost", "monotone", "ge")


def encode_config(config: RunConfig) -> StoredConfig:
    """Return the stored form of `config`."""
    values = {name: getattr(config, name) for name in StoredConfig.__struct_fields__}
    values |= {name: tuple(config.format_option(name)) for name in _TEXT_OPTIONS}
    values["group_probabilities"] = values["group_probabilities"] or msgspec.UNSET
    values["limits"] = tuple(
        StoredLimit(
            limit.metric_name,
            limit.bound,
            limit.is_lower_bound != config.metrics[limit.metric_name].greater_is_better,
        )
        for limit in config.limits
    )
    return StoredConfig(**values)


def decode_config(stored: StoredConfig, metric_plugins: Sequence[MetricPlugin] = ()) -> RunConfig:
    """Return the RunConfig that `stored` holds. No plugin is imported.

    A limit is left out if its metric is neither built in nor among `metric_plugins`.
    """
    values = msgspec.structs.asdict(stored)
    values |= {name: parse_option(name, values[name] or ()) for name in _TEXT_OPTIONS}
    metrics = MetricRegistry(tuple(metric_plugins))
    upper_bounds: list[MetricBound] = []
    lower_bounds: list[MetricBound] = []
    for limit in values.pop("limits"):
        if limit.metric in metrics:
            is_lower_bound = metrics[limit.metric].greater_is_better != limit.is_reversed
            (lower_bounds if is_lower_bound else upper_bounds).append(MetricBound(limit.metric, limit.bound))
    return RunConfig(
        **values,
        upper_bounds=tuple(upper_bounds),
        lower_bounds=tuple(lower_bounds),
        metric_plugins=metrics.plugins,
    )
