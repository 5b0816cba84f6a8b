"""Claim: `predict --rate` selects exactly that share of a batch by score, and says how it broke ties."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from claims.generator import TARGET, choose_item
from claims.results import ClaimResult, compare_arrays, make_result
from claims.trial import Trial

_ROW_COUNT = 500
_ROW_ID = "row_id"
_RATES = ("0.013", "0.1", "0.145", "0.5", "0.72")  # Two of them fall halfway between two row counts.
_SCORE_TOLERANCE = 1e-12


def check_capacity(trial: Trial) -> Iterator[ClaimResult]:
    """Select a random share of a batch of the fresh rows of `trial`, in two orders of the rows."""
    rng = trial.create_rng("capacity")
    rate = choose_item(_RATES, rng)
    subject = f"{trial.model_ids[0]} at --rate {rate}"
    table = trial.fresh_table.head(_ROW_COUNT).drop(columns=TARGET).reset_index(names=_ROW_ID)
    output, notes = trial.run_predict(trial.run, table, "--rate", rate)
    is_selected = trial.encode_labels(output["prediction"])
    expected_count = math.floor(Decimal(rate) * _ROW_COUNT + Decimal("0.5"))
    yield compare_arrays("capacity_count", subject, [is_selected.sum()], [expected_count])

    scores = trial.predict_scores(trial.model_ids[0], table)
    cutoff = np.sort(scores)[-expected_count]
    is_tied = np.abs(scores - cutoff) <= _SCORE_TOLERANCE
    yield compare_arrays("capacity_order", subject, is_selected[~is_tied], scores[~is_tied] > cutoff)

    stated = re.search(r"(\d+) rows tied at the cutoff, and a random draw selected (\d+)", notes)
    stated_counts = stated and tuple(map(int, stated.groups()))
    tie_counts = None if is_selected[is_tied].all() else (is_tied.sum(), is_selected[is_tied].sum())
    detail = f"{subject}: the tied and the selected rows are stated as {stated_counts}, expected {tie_counts}"
    yield make_result("capacity_ties", stated_counts == tie_counts, detail)
    if tie_counts:
        order = rng.permutation(_ROW_COUNT)
        shuffled_output, _ = trial.run_predict(trial.run, table.iloc[order], "--rate", rate)
        shuffled_decisions = trial.encode_labels(shuffled_output["prediction"])
        yield compare_arrays("capacity_ties", f"{subject}, shuffled", shuffled_decisions, is_selected[order])
