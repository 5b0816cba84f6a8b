"""Generates loan applicants whose true groups and outcomes are known, for tests of what is estimated without them."""

import json

import numpy as np
import pandas as pd
import pytest

GROUPS = ("white", "black", "hispanic")
PROBABILITY_COLUMNS = [f"p_{group}" for group in GROUPS]
_CONCENTRATIONS = (0.5, 0.2, 0.2)
_INCOME_SHIFTS = np.array([0.3, -0.5, -0.2])


def generate_applicants(row_count, seed=0):
    """Return applicants with calibrated probabilities of `race`. Those whom `old_score` declined have no `status`."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(_CONCENTRATIONS, row_count)
    race_codes = (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    income = rng.normal(size=row_count) + _INCOME_SHIFTS[race_codes]
    savings = rng.normal(size=row_count)
    is_good = income + savings + rng.normal(size=row_count) > -0.3
    old_score = income + 0.3 * savings + 0.5 * rng.normal(size=row_count)
    is_approved = old_score > -0.4
    true_status = np.where(is_good, "good", "bad")
    return pd.DataFrame(
        {
            "income": income.round(3),
            "savings": savings.round(3),
            "sex": rng.choice(["F", "M"], row_count),
            "race": np.array(GROUPS)[race_codes],
            **dict(zip(PROBABILITY_COLUMNS, probabilities.T.round(4), strict=True)),
            "old_score": old_score.round(3),
            "approved": is_approved.astype(int),
            "true_status": true_status,
            "status": pd.Series(true_status).where(is_approved),
        }
    )


@pytest.fixture(scope="session")
def make_applicants():
    return generate_applicants


@pytest.fixture(scope="session")
def applicants():
    """Return 2,000 applicants. Tests share the frame, so they must not modify it."""
    return generate_applicants(2000)


@pytest.fixture
def audit_frame(invoke_cli, tmp_path):
    """Return a function that audits a frame with a string of options, and returns the JSON document or the error."""

    def run_audit(frame, options, code=0):
        frame.to_csv(tmp_path / "audited.csv", index=False)
        result = invoke_cli(
            "audit", "--data", tmp_path / "audited.csv", *options.split(), "--json", code=code
        )
        return result.stderr if code == 2 else json.loads(result.stdout)

    return run_audit
