"""Builds a RunConfig from user input: parses the values, applies presets, and checks how they combine."""

from collections.abc import Mapping
from dataclasses import fields, replace
from importlib.util import find_spec
from typing import Any

from mogecash.config.evolution import EvolutionOptions, check_evolution_options
from mogecash.config.run_config import BASELINES, DEFAULT_OBJECTIVES, RunConfig, parse_option
from mogecash.config.value_types import MetricBound
from mogecash.metrics.plugins import load_metric_plugins
from mogecash.utils.errors import InputError

_NO_SHORTCUTS = {"screening": False, "starting_genomes": False}
_PAPER_METHOD = _NO_SHORTCUTS | {
    "ge": (("initialisation", "pi-grow"), ("variation", "codon"), ("repair", "no"), ("surrogate", "no")),
    "shrinkage": False,
}
_PAPER_EXPERIMENT = {
    "population": 250,
    "generations": 250,
    "mode": "aware",
    "folds": 1,
    "objectives": ("accuracy", "aod"),
    "min_rows": 1,
    "front_size": 250,
}


def build_config(**options: Any) -> RunConfig:
    """Return the RunConfig for `options`, which are named as its fields and hold text or Python values.

    An option that is None takes the preset's value, or else its default.
    """
    parsed = {name: parse_option(name, value) for name, value in options.items()}
    return resolve_config({name: value for name, value in parsed.items() if value is not None})


def resolve_config(explicit_options: Mapping[str, Any]) -> RunConfig:
    """Return the checked RunConfig for the typed `explicit_options`, with presets and defaults filled in."""
    preset = explicit_options.get("preset")
    options: dict[str, Any] = dict(_PAPER_EXPERIMENT) if preset == "paper" else {}
    options |= get_implied_options(preset, explicit_options.get("method"))
    options["ge"] = _merge_evolution_settings(options.get("ge", ()), explicit_options.get("ge", ()))
    if "time" in explicit_options:
        options.pop("generations", None)
    if explicit_options.get("cost"):
        options.setdefault("objectives", ("cost", *DEFAULT_OBJECTIVES[1:]))
    options |= {name: value for name, value in explicit_options.items() if name != "ge"}
    if options.get("configuration"):
        options["starting_genomes"] = False
    if options.get("method") in BASELINES:  # A fixed set is fitted and kept whole, whatever the budget.
        options |= {"population": RunConfig.population, "front_size": RunConfig.front_size}
    metric_plugins = load_metric_plugins(options.get("plugins", ()))
    config = RunConfig(**options, metric_plugins=metric_plugins, explicit_options=dict(explicit_options))
    config = _resolve_metric_names(config)
    _check_combinations(config)
    return config


def get_implied_options(preset: str | None, method: str | None) -> dict[str, Any]:
    """Return the options by which `preset` or a baseline `method` does without our shortcuts."""
    if preset == "paper":
        return dict(_PAPER_METHOD)
    return dict(_NO_SHORTCUTS) if method in BASELINES else {}


def check_group_probabilities(config: RunConfig) -> None:
    """Raise an InputError if `config` has estimated groups and an option that needs each row's true group."""
    if not config.group_probabilities:
        return
    if config.mode in ("inferred", "aware"):
        raise InputError(
            f"--mode {config.mode} moves thresholds by each row's known group, and --group-probabilities gives "
            "only estimates. Use --mode blind or --mode neutral."
        )
    for plugin in config.metric_plugins:
        if plugin.reference_value is not None:
            raise InputError(
                f"The plugin metric {plugin.name} takes each row's known group, and --group-probabilities gives "
                "only estimates. Use a built-in gap."
            )


def _merge_evolution_settings(preset_settings: Any, explicit_settings: Any) -> tuple[tuple[str, Any], ...]:
    """Return the settings that differ from the defaults or that the preset names, in a fixed order."""
    preset_values = dict(preset_settings)
    evolution = EvolutionOptions(**preset_values | dict(explicit_settings))
    check_evolution_options(evolution)
    return tuple(
        (field.name, getattr(evolution, field.name))
        for field in fields(evolution)
        if getattr(evolution, field.name) != field.default or field.name in preset_values
    )


def _resolve_metric_names(config: RunConfig) -> RunConfig:
    """Return `config` with each metric in its own spelling, and with every constrained metric as an objective."""
    # A model that meets a constraint is kept only if the search competes on that metric.
    objectives = [
        *map(config.metrics.resolve_name, config.objectives),
        *(limit.metric_name for limit in config.limits),
        *(plugin.name for plugin in config.metric_plugins),
    ]
    return replace(
        config,
        objectives=tuple(dict.fromkeys(objectives)),
        upper_bounds=tuple(
            MetricBound(limit.metric_name, limit.bound) for limit in config.limits if not limit.is_lower_bound
        ),
        lower_bounds=tuple(
            MetricBound(limit.metric_name, limit.bound) for limit in config.limits if limit.is_lower_bound
        ),
    )


def _check_combinations(config: RunConfig) -> None:
    if not config.objectives:
        raise InputError("--objectives is empty. Name one or more, such as accuracy,spd.")
    if "cost" in config.objectives and not config.cost:
        raise InputError("The metric cost needs the price of each error. Add them, as in --cost fp=5,fn=1.")
    has_conflict = config.configuration and (config.start or config.method != "moge")
    if has_conflict or (config.is_baseline and config.start):
        raise InputError(
            "--configuration, --start and a baseline's --method each say what to fit. Give one of them."
        )
    check_group_probabilities(config)
    if config.scheduler and not find_spec("distributed"):
        raise InputError("--scheduler needs Dask, which is not installed: pip install 'mogecash[dask]'")
