"""Generates the synthetic loan applicants of docs/alternatives.md. No row describes a real person."""

import numpy as np
import pandas as pd
from scipy.special import expit

APPLICANTS_CREDIT = (
    "The applicants are synthetic: they come from a seeded generator, and describe no real lender."
)

_PAST_ROW_COUNT = 8000
_NEW_ROW_COUNT = 2000
_RACES = ("white", "black", "hispanic")
_PROBABILITY_COLUMNS = [f"p_{race}" for race in _RACES]
# Races are 60%, 20% and 20% of the rows, and the probabilities explain 60% of the variance of membership.
_RACE_CONCENTRATIONS = (0.4, 0.133, 0.133)
_WEALTH_SHIFTS = np.array([0.35, -0.65, -0.4])
_MIN_APPROVED_SCORE = 634  # It approves about 65% of the rows.


def build_applicant_tables() -> dict[str, pd.DataFrame]:
    """Return the example tables by file name: past applicants by race and by its probabilities, and new ones."""
    rng = np.random.default_rng(0)
    past_applicants = generate_applicants(_PAST_ROW_COUNT, rng)
    new_applicants = generate_applicants(_NEW_ROW_COUNT, rng)
    new_applicants["application_id"] += _PAST_ROW_COUNT
    return {
        "applicants.csv": past_applicants.drop(columns=_PROBABILITY_COLUMNS),
        "applicants_bisg.csv": past_applicants.drop(columns="race"),
        "new_applicants.csv": new_applicants.drop(
            columns=[*_PROBABILITY_COLUMNS, "old_score", "approved", "status"]
        ),
    }


def generate_applicants(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `row_count` applicants drawn from `rng`. Those whom `old_score` declined have no `status`.

    The old score relies on wealth, which differs by race, more than repayment does. So fairer models exist.
    """
    probabilities = rng.dirichlet(_RACE_CONCENTRATIONS, row_count)
    race_indices = rng.multinomial(1, probabilities).argmax(axis=1)
    wealth = rng.normal(_WEALTH_SHIFTS[race_indices])
    credit = rng.normal(0.3 * wealth)
    income = rng.normal(0.7 * wealth, 0.7)
    debt = rng.normal(size=row_count)
    inquiry_counts = rng.poisson(1.2, row_count)
    is_owner = rng.normal(wealth, 0.7) > 0.2

    old_score = (
        640 + 25 * credit + 20 * income + 30 * is_owner - 8 * debt + rng.normal(0, 10, row_count)
    ).round()
    is_approved = old_score >= _MIN_APPROVED_SCORE
    log_odds = 1.8 + 0.9 * credit + 0.25 * income - 0.8 * debt - 0.4 * inquiry_counts
    status = np.where(rng.random(row_count) < expit(log_odds), "good", "bad")
    return pd.DataFrame(
        {
            "application_id": np.arange(1, row_count + 1),
            "credit_score": (690 + 45 * credit).round().clip(300, 850).astype(int),
            "income": (55_000 * np.exp(0.4 * income)).round(-2).astype(int),
            "debt_ratio": expit(0.45 * debt - 0.7).round(2),
            "inquiries": inquiry_counts,
            "home": np.where(is_owner, "own", "rent"),
            "race": np.array(_RACES)[race_indices],
            **dict(zip(_PROBABILITY_COLUMNS, probabilities.T.round(3), strict=True)),
            "old_score": old_score.astype(int),
            "approved": np.where(is_approved, "yes", "no"),
            "status": pd.Series(status).where(is_approved),
        }
    )
