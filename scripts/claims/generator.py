"""Seeded tables of loan applications, drawn from a population that can be sampled again."""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

TARGET = "outcome"
PERSON_ID = "customer_id"
WEIGHT = "survey_weight"
INCUMBENT = "incumbent"
SPLIT_DATE = "applied_on"
SPECIAL_CODE = -999
SPECIAL_CODE_COLUMN = "tenure"
SENSITIVE_COLUMNS = ("sex", "race")
ESTIMATED_COLUMN = "race"
PROBABILITY_PREFIX = "p_"

_JOB_EFFECTS = {"clerk": 0.0, "cook": -0.4, "driver": -0.2, "nurse": 0.4, "pilot": 0.8}
_REGION_COUNT = 12
_MEAN_ROWS_PER_PERSON = 2.5
_MERIT_STANDARD_DEVIATION = 1.75
_RACE_FRACTIONS = {"white": 0.6, "black": 0.25, "asian": 0.15, "native": 0}
_RACE_FRACTIONS_WITH_SMALL_GROUP = {"white": 0.6, "black": 0.25, "asian": 0.138, "native": 0.012}
# A proxy with the concentration c explains 1 / (1 + c) of the variance of membership in a group.
_TRACT_CONCENTRATION = 2.0
_SURNAME_CONCENTRATION = 1.5
_MIN_DECISION_POINTS = 0.3  # An incumbent of decisions approves about 40% of the rows.
_MIN_APPROVED_POINTS = -0.5  # Any other lender approves about 65%.
_LABEL_PAIRS = (("deny", "approve"), ("no", "yes"), (0, 1), (1, 0))


@dataclass(frozen=True)
class Population:
    """The parameters of one population. `labels` holds the unfavourable label, then the favourable one.

    With `has_declined_rows`, the target is None for the rows that the incumbent's points decline. With
    `has_estimated_groups`, files hold the probability of each race in place of the race.

    `income_gap` is the mean shortfall of black applicants in log income, in standard deviations. `tract_effect` is
    a further shortfall for anyone, times the black fraction of their tract; it breaks the regression's assumption.
    """

    labels: tuple[Any, Any] = _LABEL_PAIRS[0]
    approximate_base_rate: float = 0.5
    has_blanks: bool = False
    has_dates: bool = False
    has_repeated_subjects: bool = False
    has_ties: bool = False
    has_small_group: bool = False
    has_weights: bool = False
    has_decimal_commas: bool = False
    has_special_code: bool = False
    has_split_date: bool = False
    incumbent_type: str | None = None
    has_declined_rows: bool = False
    has_estimated_groups: bool = False
    income_gap: float = 0.4
    tract_effect: float = 0.0

    @property
    def race_fractions(self) -> dict[str, float]:
        """The fraction of the population in each race."""
        return _RACE_FRACTIONS_WITH_SMALL_GROUP if self.has_small_group else _RACE_FRACTIONS

    @property
    def probability_columns(self) -> list[str]:
        """The name of the column with each race's probability, if groups are estimated."""
        if not self.has_estimated_groups:
            return []
        return [PROBABILITY_PREFIX + race for race, fraction in self.race_fractions.items() if fraction]

    def sample_table(self, row_count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return `row_count` new rows. The target is the last column, and a person's rows are adjacent."""
        rows_per_person = np.ones(row_count, dtype=int)
        if self.has_repeated_subjects:
            rows_per_person = rng.geometric(1 / _MEAN_ROWS_PER_PERSON, row_count)
        person_indices = np.repeat(np.arange(row_count), rows_per_person)[:row_count]
        subjects = self._sample_subjects(person_indices[-1] + 1, rng)
        table = subjects.iloc[person_indices].reset_index(drop=True)
        merit = table.pop("merit") + rng.normal(scale=0.7, size=row_count)
        table["debt_ratio"] = (table["debt_ratio"] + rng.normal(scale=0.01, size=row_count)).round(2)
        is_approved = self._add_incumbent(table, rng)
        self._add_feature_defects(table, rng)
        if self.has_split_date:
            table[SPLIT_DATE] = _sample_dates("2023-01-01", 700, row_count, rng)
        threshold = _MERIT_STANDARD_DEVIATION * NormalDist().inv_cdf(1 - self.approximate_base_rate)
        table[TARGET] = np.where(merit > threshold, self.labels[1], self.labels[0])
        if self.has_declined_rows:
            table[TARGET] = table[TARGET].astype(object).where(is_approved, None)
        return table

    def hide_true_groups(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` as a user would have it: without the race, if that is estimated."""
        return table.drop(columns=ESTIMATED_COLUMN) if self.has_estimated_groups else table

    def format_cells(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with its numbers as this population's files write them."""
        if not self.has_decimal_commas:
            return table
        float_columns = table.select_dtypes("float")
        return table.assign(
            **{name: column.astype("str").str.replace(".", ",") for name, column in float_columns.items()}
        )

    def write_table(self, table: pd.DataFrame, path: Path) -> Path:
        """Write `table` to the CSV file `path`, and return `path`."""
        cells = self.format_cells(self.hide_true_groups(table))
        cells.to_csv(path, index=False, sep=";" if self.has_decimal_commas else ",")
        return path

    def _sample_subjects(self, person_count: int, rng: np.random.Generator) -> pd.DataFrame:
        is_male = rng.random(person_count) < 0.55
        race = rng.choice(list(self.race_fractions), person_count, p=list(self.race_fractions.values()))
        income = rng.normal(size=person_count) + 0.6 * (is_male - 0.55) - self.income_gap * (race == "black")
        probabilities = {}
        if self.has_estimated_groups:
            tract_fractions, probabilities = self._sample_race_probabilities(race, rng)
            income -= self.tract_effect * tract_fractions["black"].to_numpy()
        debt = rng.normal(size=person_count) + 0.5 * (race == "native")
        tenure = rng.poisson(6, person_count)
        job = pd.Series(rng.choice(list(_JOB_EFFECTS), person_count))
        region_fractions = 0.65 ** np.arange(_REGION_COUNT)
        region = rng.choice(_REGION_COUNT, person_count, p=region_fractions / region_fractions.sum())
        merit = (
            0.9 * income
            - 0.7 * debt
            + 0.4 * income * (debt > 0)
            + 0.15 * (tenure - 6)
            + job.map(_JOB_EFFECTS)
            + 0.5 * (is_male - 0.55)
            + rng.normal(scale=0.7, size=person_count)
        )
        subjects = pd.DataFrame(
            {
                "income": (40_000 * np.exp(0.35 * income)).round(1),
                "debt_ratio": 0.4 + 0.09 * debt,
                "tenure": tenure.astype(float),
                "commute": (12 + 3 * (rng.normal(size=person_count) + is_male)).round(1),
                "job": job,
                "region": np.char.add("zone ", region.astype(str)),
                "sex": np.where(is_male, "male", "female"),
                "race": race,
                **probabilities,
                "merit": merit,
            }
        )
        if self.has_repeated_subjects:
            subjects.insert(0, PERSON_ID, rng.choice(10**8, person_count, replace=False))
        if self.has_dates:
            subjects["opened_on"] = _sample_dates("2012-01-01", 3000, person_count, rng)
        if self.has_weights:
            # Weights depend on income, so an unweighted figure differs from the weighted one.
            subjects[WEIGHT] = np.exp(rng.normal(-0.3 * income, 0.4)).round(2)
        return subjects

    def _sample_race_probabilities(
        self, race: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return, for each of `race`, the racial fractions of a tract, and the probabilities that BISG gives.

        BISG applies Bayes' rule to the fractions of a tract and a surname, which are independent given the race.
        """
        priors = pd.Series(self.race_fractions).loc[lambda fractions: fractions > 0]
        indicators = pd.DataFrame({name: race == name for name in priors.index})

        def sample_fractions(concentration: float) -> pd.DataFrame:
            # The posterior of a Dirichlet prior, given that the person is one of the members.
            return _normalize_rows((indicators + concentration * priors).transform(rng.standard_gamma))

        tract_fractions = sample_fractions(_TRACT_CONCENTRATION)
        surname_fractions = sample_fractions(_SURNAME_CONCENTRATION)
        probabilities = _normalize_rows(tract_fractions * surname_fractions / priors)
        return tract_fractions, probabilities.round(3).add_prefix(PROBABILITY_PREFIX)

    def _add_incumbent(self, table: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
        """Add the incumbent's column to `table`, if there is one, and return which rows it approved."""
        points = np.log(table["income"] / 40_000) / 0.35 + 0.2 * (table["commute"] - 13.5)
        points += rng.normal(scale=0.5, size=len(table))
        if self.incumbent_type == "score":
            table[INCUMBENT] = (600 + 50 * points).round().astype(int)
        elif self.incumbent_type == "grade":
            table[INCUMBENT] = (4 + points).round().clip(1, 7).astype(int)
        elif self.incumbent_type == "decision":
            table[INCUMBENT] = (points > _MIN_DECISION_POINTS).astype(int)
            return table[INCUMBENT] == 1
        return points > _MIN_APPROVED_POINTS

    def _add_feature_defects(self, table: pd.DataFrame, rng: np.random.Generator) -> None:
        """Add ties, blanks and special codes to `table`, in place."""
        if self.has_ties:
            for name, step in {"income": 20_000, "debt_ratio": 0.2, "tenure": 5, "commute": 10}.items():
                table[name] = ((table[name] / step).round() * step).round(1)
        if self.has_blanks:
            for name, fraction in {"income": 0.06, "job": 0.04, "race": 0.02}.items():
                table[name] = table[name].mask(rng.random(len(table)) < fraction)
            for name in self.probability_columns:
                table[name] = table[name].mask(table[ESTIMATED_COLUMN].isna())
        if self.has_special_code:
            table.loc[rng.random(len(table)) < 0.08, SPECIAL_CODE_COLUMN] = SPECIAL_CODE


def sample_population(rng: np.random.Generator) -> Population:
    """Return a population whose traits are drawn independently from `rng`."""
    return Population(
        labels=choose_item(_LABEL_PAIRS, rng),
        approximate_base_rate=choose_item((0.07, 0.25, 0.5, 0.5, 0.7, 0.9), rng),
        has_blanks=rng.random() < 0.5,
        has_dates=rng.random() < 0.4,
        has_repeated_subjects=rng.random() < 0.3,
        has_ties=rng.random() < 0.2,
        has_small_group=rng.random() < 0.35,
        has_weights=rng.random() < 0.25,
        has_decimal_commas=rng.random() < 0.15,
        has_special_code=rng.random() < 0.15,
        has_split_date=rng.random() < 0.15,
        incumbent_type=choose_item(("score", "grade", "decision", *[None] * 12), rng),
    )


def choose_item(items: Any, rng: np.random.Generator) -> Any:
    """Return a random element of the sequence `items`. Unlike `rng.choice`, this preserves its type."""
    return items[rng.integers(len(items))]


def get_person_indices(table: pd.DataFrame) -> np.ndarray:
    """Return the index of each row's person, in order of first appearance in `table`."""
    if PERSON_ID in table:
        return pd.factorize(table[PERSON_ID])[0]
    return np.arange(len(table))


def _normalize_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.div(table.sum(axis=1), axis=0)


def _sample_dates(first_date: str, day_count: int, row_count: int, rng: np.random.Generator) -> np.ndarray:
    return (np.datetime64(first_date) + rng.integers(day_count, size=row_count)).astype(str)
