"""The immutable set of metrics that one run knows: the built-in ones and those of its plugins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mogecash.metrics.builtin import METRIC_TABLE
from mogecash.metrics.metric import Metric
from mogecash.metrics.plugins import MetricPlugin
from mogecash.utils.errors import InputError, format_suggestion


@dataclass(frozen=True)
class MetricRegistry(Mapping[str, Metric]):
    """The built-in metrics and those of `plugins`, by name."""

    plugins: tuple[MetricPlugin, ...] = ()

    @cached_property
    def _metrics(self) -> dict[str, Metric]:
        metrics = [*METRIC_TABLE, *(plugin.build_metric() for plugin in self.plugins)]
        return {metric.name: metric for metric in metrics}

    def __getitem__(self, name: str) -> Metric:
        return self._metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)

    def __reduce__(self) -> tuple[Any, ...]:
        # A metric holds closures, so another process rebuilds the metrics from the plugins' descriptions.
        return MetricRegistry, (self.plugins,)

    def select_metrics(self, names: Iterable[str]) -> list[Metric]:
        """Return the metrics with these `names`, in that order."""
        return [self[name] for name in names]

    def filter_by_input(self, *input_types: str) -> list[Metric]:
        """Return the metrics that are computed from each of `input_types` in turn."""
        return [
            metric
            for input_type in input_types
            for metric in self.values()
            if metric.input_type == input_type
        ]

    def resolve_name(self, name: str) -> str:
        """Return the registry's spelling of the user's `name`, or raise an InputError."""
        normalized_name = name.strip().lower().replace("-", "_")
        if normalized_name not in self:
            raise InputError(
                f"There is no metric {name!r}.{format_suggestion(normalized_name, self)} "
                f"Choose from {', '.join(self)}, "
                "or name a function of your own with --plugin MODULE:FUNCTION."
            )
        return normalized_name

    def get_primary_objective(self, names: Sequence[str], default: str = "accuracy") -> str:
        """Return the first of `names` that measures performance, or `default`. The others are traded against it."""
        return next((name for name in names if self[name].is_performance), default)

    def get_component_metrics(self, metric_name: str) -> list[str]:
        """Return the single-rate metrics that `metric_name` averages: eod and fpr_gap for aod."""
        rates = set(self[metric_name].rate_names)
        return [
            metric.name for metric in self.values() if metric.rate_names and set(metric.rate_names) < rates
        ]


BUILTIN_METRICS = MetricRegistry()
