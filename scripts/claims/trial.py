"""One search on a generated table, with the fresh rows that its claims are checked against."""

import json
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mogecash
from claims import commands
from claims.generator import INCUMBENT, PERSON_ID, TARGET, WEIGHT, get_person_indices
from claims.groups import NO_OUTCOME, GroupIndex
from claims.metrics import Samples, Statistic
from claims.resampling import SamplingDistribution, compute_distribution, resample_subjects
from claims.scenarios import Scenario

FRESH_ROW_COUNT = 50_000
SCORE_THRESHOLD = 0.5
_CHECKED_MODEL_COUNT = 2
_ROUNDING_TOLERANCE = 1e-3
_AUDIT_OPTIONS = (
    "positive",
    "protected",
    "group_probabilities",
    "reference",
    "weight",
    "cost",
    "intersections",
)


@dataclass(frozen=True)
class Run:
    """A finished run: its `directory`, and the `front` that it printed, indexed by model id."""

    directory: Path
    front: pd.DataFrame

    def read_json(self, file_name: str) -> dict[str, Any]:
        """Return the content of the run's JSON file `file_name`."""
        return json.loads((self.directory / file_name).read_text(encoding="utf-8"))


class Trial:
    """The state that the checks of `scenario` share. `seed` fixes the rows, and files go in `directory`."""

    def __init__(
        self, scenario: Scenario, seed: int, directory: Path, fresh_row_count: int = FRESH_ROW_COUNT
    ) -> None:
        self.scenario = scenario
        self.population = scenario.population
        self.seed = seed
        self.directory = directory
        self.options = dict(scenario.options)
        self.table = self.population.sample_table(scenario.row_count, self.create_rng("training rows"))
        self.fresh_table = self.population.sample_table(fresh_row_count, self.create_rng("fresh rows"))
        self.grammar_path = directory / "grammar.bnf"
        self.grammar_path.write_text(scenario.learner.grammar, encoding="utf-8")
        self._samples_by_model: dict[str, Samples] = {}

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator for `purpose` alone, so that a new check leaves the draws of the others unchanged."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def write_table(self, name: str, table: pd.DataFrame) -> Path:
        """Write `table` to `name`.csv in the population's format, and return the path."""
        return self.population.write_table(table, self.directory / f"{name}.csv")

    def run_search(self, name: str, table: pd.DataFrame, options: Mapping[str, Any]) -> Run:
        """Run `mogecash run` on `table` with `options`, into the subdirectory `name`."""
        run_directory = self.directory / name
        defaults = {
            "data": self.write_table(name, table),
            "target": TARGET,
            "out": run_directory,
            "n_jobs": 1,
        }
        if "configuration" not in options:
            defaults["grammar"] = self.grammar_path
        result = commands.invoke_command("run", "--json", *commands.format_arguments({**defaults, **options}))
        return Run(run_directory, pd.DataFrame(json.loads(result.stdout)["front"]).set_index("id"))

    def build_audit_options(self, name: str, table: pd.DataFrame) -> dict[str, Any]:
        """Write `table` to `name`.csv, and return the options that audit it with the roles of the run."""
        options = {key: self.options[key] for key in _AUDIT_OPTIONS if key in self.options}
        options |= {"data": self.write_table(name, table), "target": TARGET}
        if audited_columns := self.run.read_json("run.json")["roles"]["audit"]:
            options["audit"] = audited_columns
        if PERSON_ID in table:
            options["group_by"] = PERSON_ID
        return options

    def run_predict(self, run: Run, table: pd.DataFrame, *arguments: Any) -> tuple[pd.DataFrame, str]:
        """Predict `table` with the first of `model_ids` in `run`, and `arguments`. Return the output and the notes."""
        output_path = self.directory / "predictions.csv"
        options = {
            "data": self.write_table("new_rows", table),
            "model": self.model_ids[0],
            "out": output_path,
        }
        result = commands.invoke_command(
            "predict", run.directory, *commands.format_arguments(options), *arguments
        )
        return pd.read_csv(output_path), result.stderr

    @cached_property
    def run(self) -> Run:
        """The run whose claims are checked."""
        return self.run_search("run", self.table, self.options)

    @cached_property
    def predictor(self) -> Any:
        """The saved models of the run."""
        return mogecash.load(self.run.directory)

    @cached_property
    def model_ids(self) -> list[str]:
        """A random subset of the front. Costly checks use only the first of these models."""
        return (
            self.create_rng("models").permutation(list(self.run.front.index))[:_CHECKED_MODEL_COUNT].tolist()
        )

    @cached_property
    def validation_table(self) -> pd.DataFrame:
        """The rows that the `val_` figures were measured on."""
        return self.table.iloc[np.concatenate(self.run.read_json("split.json")["validation"])]

    @cached_property
    def test_table(self) -> pd.DataFrame:
        """The rows that the `test_` figures were measured on."""
        return self.table.iloc[self.run.read_json("split.json")["test"]]

    @cached_property
    def group_index(self) -> GroupIndex:
        """Every protected group of the population."""
        return GroupIndex.from_table(pd.concat([self.table, self.fresh_table]), self.options)

    @cached_property
    def validation_group_index(self) -> GroupIndex:
        """The groups that have enough validation rows to enter a `val_` gap."""
        table = self.validation_table
        label_codes = np.where(table[TARGET].notna(), self.encode_labels(table[TARGET]), NO_OUTCOME)
        return self.group_index.exclude_small_groups(table, label_codes)

    def encode_labels(self, labels: Any) -> np.ndarray:
        """Return True for each of `labels` that is the favourable label."""
        return np.asarray(labels) == self.population.labels[1]

    def predict_scores(self, model_id: str, table: pd.DataFrame) -> np.ndarray:
        """Return the score that `model_id` gives each row of `table`. A score above SCORE_THRESHOLD is selected."""
        with _filter_range_warnings():
            margins = self.predictor.decision_function(table, model=model_id)
        sign = 1 if self.encode_labels(self.predictor.classes_)[1] else -1
        return SCORE_THRESHOLD + sign * margins

    def predict_probabilities(self, model_id: str, table: pd.DataFrame) -> np.ndarray:
        """Return the probability of the favourable label that `model_id` gives each row of `table`."""
        with _filter_range_warnings():
            probabilities = self.predictor.predict_proba(table, model=model_id)
        return probabilities[:, self.encode_labels(self.predictor.classes_).argmax()]

    def compute_incumbent_decisions(self, table: pd.DataFrame) -> np.ndarray:
        """Return the incumbent's expected decision for each row of `table`.

        A score is cut where it selects the run's rate of the validation rows, with the boundary's ties in part.
        """
        if self.population.incumbent_type == "decision":
            return table[INCUMBENT].to_numpy(float)
        rate = self.run.read_json("front.json")["incumbent"]["figures"]["val"]["selection_rate"]
        weights = pd.Series(_get_weights(self.validation_table))
        fractions = (weights / weights.sum()).groupby(self.validation_table[INCUMBENT].to_numpy()).sum()
        fractions_above = 1 - fractions.cumsum()
        decisions_by_score = ((rate - fractions_above) / fractions).clip(0, 1)
        boundary_score = decisions_by_score.gt(_ROUNDING_TOLERANCE).idxmax()
        scores = table[INCUMBENT].to_numpy()
        return np.where(scores == boundary_score, decisions_by_score[boundary_score], scores > boundary_score)

    def score_rows(self, model_id: str, table: pd.DataFrame) -> Samples:
        """Return the output of `model_id` on `table` as one sample, over every true group."""
        scores = self.predict_scores(model_id, table)[None]
        costs = self.options.get("cost", {"fp": 1, "fn": 1})
        return Samples(
            group_index=self.group_index,
            cell_indices=self.group_index.encode_cells(table)[None],
            labels=self.encode_labels(table[TARGET])[None],
            weights=_get_weights(table)[None],
            scores=scores,
            decisions=scores > SCORE_THRESHOLD,
            costs=(costs["fp"], costs["fn"]),
            has_outcome=table[TARGET].notna().to_numpy()[None],
            incumbent_decisions=self.compute_incumbent_decisions(table)[None] if INCUMBENT in table else None,
        )

    def estimate_groups(self, samples: Samples, table: pd.DataFrame) -> Samples:
        """Return `samples`, which holds the rows of `table`, with only what a user knows of their groups."""
        if not self.population.has_estimated_groups:
            return samples
        return replace(
            samples,
            cell_indices=self.group_index.encode_likeliest_cells(table)[None],
            memberships=self.group_index.read_memberships(table)[None],
        )

    def score_fresh_rows(self, model_id: str, with_probabilities: bool = False) -> Samples:
        """Return the output of `model_id` on all fresh rows as one sample, over every true group. It is cached."""
        table = self.fresh_table
        if model_id not in self._samples_by_model:
            self._samples_by_model[model_id] = self.score_rows(model_id, table)
        samples = self._samples_by_model[model_id]
        if with_probabilities and samples.probabilities is None:
            samples = replace(samples, probabilities=self.predict_probabilities(model_id, table)[None])
            self._samples_by_model[model_id] = samples
        return samples

    def compute_distributions(
        self, fresh: Samples, statistics: Mapping[str, Statistic]
    ) -> dict[str, SamplingDistribution]:
        """Return the distribution of each of `statistics` over samples of `fresh` as large as the validation set.

        The samples have the groups as a user knows them, so an estimate is as noisy as the run's.
        """
        fresh = self.estimate_groups(fresh, self.fresh_table)
        resamples = fresh.take_rows(self._resample_indices)
        return {
            name: compute_distribution(statistic, fresh, resamples) for name, statistic in statistics.items()
        }

    @cached_property
    def _resample_indices(self) -> np.ndarray:
        person_indices = get_person_indices(self.fresh_table)
        return resample_subjects(person_indices, len(self.validation_table), self.create_rng("resamples"))


def _get_weights(table: pd.DataFrame) -> np.ndarray:
    return np.asarray(table.get(WEIGHT, np.ones(len(table))))


def _filter_range_warnings() -> AbstractContextManager:
    """Silence the warning that some cells lie outside the training range, as some of 50,000 rows always do."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
