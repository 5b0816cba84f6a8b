"""Every option of a run, declared once: its purpose, type, default, spelling and help. docs/running.md describes each.

This module loads no machine learning library, so that `--help` stays quick.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from mogecash.config import value_types as types
from mogecash.config.evolution import EvolutionOptions
from mogecash.config.monotone import MonotoneItem

if TYPE_CHECKING:
    from mogecash.metrics.constraints import MetricConstraint
    from mogecash.metrics.plugins import MetricPlugin
    from mogecash.metrics.registry import MetricRegistry

MODES = ("neutral", "blind", "inferred", "aware")
BASELINES = ("defaults", "exponentiated-gradient", "gerryfair")
METHODS = ("moge", "random", *BASELINES)
DEFAULT_OBJECTIVES = ("accuracy", "aod", "spd", "subgroup")


class Purpose(StrEnum):
    """What an option is for. The values are the headings of `run --help`, in this order."""

    BASICS = "For a first run"
    COLUMNS = "Reading the table"
    GROUPS = "Protected groups"
    DECISION = "The decision and its limits"
    VALIDATION = "Validation and test rows"
    SEARCH = "The search"
    EXPERIMENTS = "Experiments"
    EXECUTION = "Execution"


@dataclass(frozen=True)
class Option:
    """How one field of RunConfig is given: as `flag` at the command line, and as `parameter` in Python."""

    purpose: Purpose
    value_type: types.ValueType
    metavar: str
    help: str
    flag: str = ""
    parameter: str = ""


def _declare_option(
    purpose: Purpose, default: Any, value_type: types.ValueType, metavar: str, help: str, **spellings: str
) -> Any:
    return field(
        default=default, metadata={"option": Option(purpose, value_type, metavar, help, **spellings)}
    )


def _declare_column(purpose: Purpose, help: str, **spellings: str) -> Any:
    return _declare_option(purpose, None, types.ValueType(), "COL", help, **spellings)


def _declare_columns(purpose: Purpose, help: str, **spellings: str) -> Any:
    return _declare_option(purpose, (), types.Names(), "COL,COL", help, **spellings)


def _declare_flag(purpose: Purpose, default: bool, help: str) -> Any:
    return _declare_option(purpose, default, types.Flag(), "", help)


def _declare_integer(purpose: Purpose, default: int | None, minimum: int, help: str, **spellings: str) -> Any:
    return _declare_option(purpose, default, types.Integer(minimum), "N", help, **spellings)


@dataclass(frozen=True)
class RunConfig:
    """The options of a run. `build_config` makes one from user input. None leaves a choice to the table."""

    # The roles of columns.
    target: str | None = _declare_column(
        Purpose.BASICS, "The column to predict.  [default: the last, if it has two values]", parameter="y"
    )
    positive: str | None = _declare_option(
        Purpose.BASICS,
        None,
        types.Labels(),
        "LABEL",
        "The favourable label, several as a,b, or a test such as '>=10'.",
    )
    protected: tuple[str, ...] = _declare_columns(
        Purpose.BASICS,
        "The columns whose groups must be treated fairly, or tests such as 'age>=62'.  [default: sex, else race]",
        parameter="sensitive_features",
    )
    group_probabilities: tuple[types.ProbabilityColumns, ...] = _declare_option(
        Purpose.GROUPS,
        (),
        types.GroupProbabilities(),
        "NAME=COL,COL",
        "Protect estimated groups, given by columns of membership probabilities.",
    )
    reference: tuple[types.ColumnValue, ...] = _declare_option(
        Purpose.GROUPS,
        (),
        types.ColumnValues("race=White"),
        "COL=GROUP",
        "Measure gaps against this group.  [default: the worst pair]",
    )
    intersections: bool = _declare_flag(
        Purpose.GROUPS, False, "Also measure each gap between intersections of the protected columns."
    )
    audit: tuple[str, ...] | None = _declare_option(
        Purpose.GROUPS,
        None,
        types.NamesOrNone(),
        "COL,COL",
        "More columns to withhold from the models. They enter subgroups, but no gaps. With `none`, columns such as "
        "age are features.",
    )
    drop: tuple[str, ...] = _declare_columns(Purpose.COLUMNS, "Columns to leave out.")
    keep: tuple[str, ...] = _declare_columns(
        Purpose.COLUMNS,
        "Columns to use as they are, even if they look like an id, a leak of the target or a proxy.",
    )
    categorical: tuple[str, ...] = _declare_columns(Purpose.COLUMNS, "Columns whose numbers are codes.")
    numeric: tuple[str, ...] = _declare_columns(
        Purpose.COLUMNS, "Columns that are quantities; their words count as missing."
    )
    missing: tuple[types.ColumnValue, ...] = _declare_option(
        Purpose.COLUMNS,
        (),
        types.ColumnValues("income=-999"),
        "COL=VALUE",
        "A code that means missing, such as income=-999.",
    )
    group_by: str | None = _declare_column(
        Purpose.VALIDATION,
        "Keep rows with the same value, as of one person, on one side of every split. `none` turns this off.",
    )
    weight: str | None = _declare_column(Purpose.COLUMNS, "The column of row weights.")
    incumbent: str | None = _declare_column(
        Purpose.DECISION, "The decisions or scores of the model in use today, to compare with."
    )
    positive_decision: str | None = _declare_option(
        Purpose.DECISION,
        None,
        types.Labels(),
        "VALUE",
        "The value that means a favourable decision in a column of decisions.",
    )

    # The decision, and what it is measured by.
    rate: float | str | None = _declare_option(
        Purpose.DECISION,
        None,
        types.SelectionRate(),
        "SHARE|incumbent|any",
        "The share of rows that every model selects.  [default: the incumbent's, else any]",
    )
    cost: types.ErrorCosts | None = _declare_option(
        Purpose.DECISION,
        None,
        types.Costs(),
        "fp=X,fn=Y",
        "The cost of a false positive and of a false negative.",
    )
    monotone: tuple[MonotoneItem, ...] = _declare_option(
        Purpose.DECISION,
        (),
        types.MonotoneItems(),
        "auto|COL=+|COL=-|COL=A,B,C",
        "Scores must rise or fall with a column, or rise along its listed categories. With auto, every other "
        "column keeps the direction of its effect on the outcome, or is left out if it has none.",
    )
    objectives: tuple[str, ...] = _declare_option(
        Purpose.DECISION,
        DEFAULT_OBJECTIVES,
        types.Names(),
        "A,B",
        "The metrics to trade off.  "
        "[default: accuracy,aod,spd,subgroup; balanced_accuracy leads if a label is under 15%]",
    )
    upper_bounds: tuple[types.MetricBound, ...] = _declare_option(
        Purpose.DECISION,
        (),
        types.MetricBounds(),
        "METRIC=X",
        "An upper limit on a metric, such as spd=0.05. Repeat it for more.",
        flag="--max",
        parameter="max",
    )
    lower_bounds: tuple[types.MetricBound, ...] = _declare_option(
        Purpose.DECISION,
        (),
        types.MetricBounds(),
        "METRIC=X",
        "A lower limit on a metric, such as impact_ratio=0.8.",
        flag="--min",
        parameter="min",
    )
    mode: str = _declare_option(
        Purpose.GROUPS,
        "blind",
        types.Choice(MODES),
        "NAME",
        "How models use the protected columns: neutral, not at all; blind, in training only; inferred, also through "
        "thresholds by estimated group; aware, as inputs and for thresholds.  [default: blind]",
    )

    # The search.
    method: str = _declare_option(
        Purpose.EXPERIMENTS,
        "moge",
        types.Choice(METHODS),
        "NAME",
        f"moge, or a method to compare it with: {', '.join(METHODS[1:])}.  [default: moge]",
    )
    preset: str | None = _declare_option(
        Purpose.EXPERIMENTS,
        None,
        types.Choice(("paper",)),
        "paper",
        "Use the settings of Chen et al.'s method as published.",
    )
    population: int = _declare_integer(Purpose.SEARCH, 24, 2, "Genomes in each generation.  [default: 24]")
    generations: int | None = _declare_integer(
        Purpose.SEARCH,
        None,
        1,
        "The number of generations.  [default: until the front stops improving, or --time ends]",
    )
    screening: bool = _declare_flag(
        Purpose.EXPERIMENTS, True, "Drop weak genomes before a full fit.  [default: yes]"
    )
    ge: tuple[tuple[str, Any], ...] = _declare_option(
        Purpose.EXPERIMENTS,
        (),
        types.EvolutionSettings(),
        "KEY=VALUE,...",
        "Settings of evolution, such as crossover=0.9,mutation=0.05,tournament=4.",
    )
    starting_genomes: bool = _declare_flag(
        Purpose.EXPERIMENTS, True, "Begin with built-in genomes that usually do well.  [default: yes]"
    )
    start: tuple[str, ...] = _declare_option(
        Purpose.SEARCH,
        (),
        types.GenomeLines(),
        "FILE",
        "Genomes or configurations of your own to begin with, one to a line.",
    )
    shrinkage: bool = _declare_flag(
        Purpose.EXPERIMENTS,
        True,
        "Count no validation gap as smaller than its sampling noise.  [default: yes]",
    )
    configuration: str | None = _declare_option(
        Purpose.SEARCH,
        None,
        types.ValueType(),
        "TEXT",
        "Evaluate just this model, as front.csv or `history` prints it.",
    )
    time: float | None = _declare_option(
        Purpose.BASICS, None, types.Seconds(), "SECONDS", "A time limit for the whole command."
    )
    fit_timeout: float | None = _declare_option(
        Purpose.EXECUTION, None, types.Seconds(), "SECONDS", "Kill a fit that takes longer."
    )

    # The splits and the front.
    test_size: float = _declare_option(
        Purpose.VALIDATION,
        0.2,
        types.Fraction(0.9),
        "SHARE",
        "The share of rows kept back for the test figures.  [default: 0.2]",
    )
    allow_changes: bool = _declare_flag(
        Purpose.VALIDATION,
        False,
        "Decide even if a whole column is unlike the training table's, or a number cannot be read.",
    )
    split_by: str | None = _declare_column(
        Purpose.VALIDATION, "Test on the latest rows by this column, and validate forward in time."
    )
    folds: int | None = _declare_integer(
        Purpose.VALIDATION, None, 1, "Folds of cross-fitting; 1 is a holdout.  [default: by size]"
    )
    min_rows: int | None = _declare_integer(
        Purpose.GROUPS,
        None,
        1,
        "The rows that a group's rate needs before it steers the search.  [default: 30]",
    )
    front_size: int = _declare_integer(Purpose.SEARCH, 30, 1, "The most models to save.  [default: 30]")

    # The execution.
    seed: int = _declare_integer(
        Purpose.SEARCH, 0, 0, "The seed of every random choice.  [default: 0]", parameter="random_state"
    )
    jobs: int | None = _declare_integer(
        Purpose.EXECUTION, None, 1, "Worker processes.  [default: one for each core]", parameter="n_jobs"
    )
    scheduler: str | None = _declare_option(
        Purpose.EXECUTION,
        None,
        types.Address(),
        "ADDRESS",
        "Evaluate on this Dask cluster, not on this machine.",
    )
    plugins: tuple[str, ...] = _declare_option(
        Purpose.EXECUTION,
        (),
        types.Names(),
        "MODULE:NAME",
        "Allow an estimator, or add a metric, of your own.",
        flag="--plugin",
    )

    metric_plugins: "tuple[MetricPlugin, ...]" = field(default=(), compare=False)
    """The metrics among `plugins`."""
    explicit_options: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The typed values that the user gave, before presets and defaults. A resumed run changes only these."""

    @cached_property
    def metrics(self) -> "MetricRegistry":
        """The built-in metrics and those of this run's plugins."""
        from mogecash.metrics.registry import MetricRegistry

        return MetricRegistry(self.metric_plugins)

    @cached_property
    def limits(self) -> "tuple[MetricConstraint, ...]":
        """The constraints that `upper_bounds` and `lower_bounds` state."""
        from mogecash.metrics.constraints import build_constraints

        return build_constraints(self.upper_bounds, self.lower_bounds, self.metrics)

    @property
    def evolution(self) -> EvolutionOptions:
        """The settings of evolution: the defaults, changed by `ge`."""
        return EvolutionOptions(**dict(self.ge))

    @property
    def is_baseline(self) -> bool:
        """Whether the method is a fixed set of models, all of which are fitted in full and kept."""
        return self.method in BASELINES

    @property
    def allows_constant_models(self) -> bool:
        """Whether a model on the front may give every row the same decision."""
        return self.preset == "paper" or bool(self.configuration)

    def get_options(self) -> dict[str, Any]:
        """Return the value of every option, by the name of its field."""
        return {name: getattr(self, name) for name in OPTIONS}

    def format_option(self, name: str) -> list[str]:
        """Return the command-line texts of the option `name`; none if it is unset or empty."""
        value = getattr(self, name)
        return [] if value is None else OPTIONS[name].value_type.format_items(value)


def _collect_options() -> Mapping[str, Option]:
    options = {}
    for config_field in fields(RunConfig):
        if option := config_field.metadata.get("option"):
            flag = option.flag or "--" + config_field.name.replace("_", "-")
            options[config_field.name] = replace(
                option, flag=flag, parameter=option.parameter or config_field.name
            )
    return MappingProxyType(options)


OPTIONS = _collect_options()
"""The declaration of each option, by the name of its field."""


def parse_option(name: str, value: Any) -> Any:
    """Return the typed form of `value` for the option `name`. None stays None."""
    option = OPTIONS[name]
    return None if value is None else option.value_type.parse_value(value, option.flag)
