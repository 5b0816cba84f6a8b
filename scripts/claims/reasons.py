"""Claim: adverse decisions get reasons, each with the row's own value and the direction in which it counted."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from claims.generator import SPECIAL_CODE, TARGET, choose_item
from claims.results import ClaimResult, compare_arrays, make_result
from claims.trial import Trial

_ROW_COUNT = 80
_REASON_COUNT = 3
_GRID_SIZE = 13
_CUTOFF_REASON = "(cutoff)"
_TOLERANCE = 1e-6
_MEDIAN_TOLERANCE = 0.03  # A model keeps its training values as 200 quantiles.
_TEXT_PATTERN = r"^(?P<name>\S+) is (?P<value>.+), which (?P<clause>.+)$"
# The sign of the change in a value that each clause says would raise the score.
_IMPROVING_SIGNS = {"high": -1, "late": -1, "low": 1, "early": 1}
_WORDED_COLUMNS = ("income", "debt_ratio")
_WORDING = "The loan is not affordable ({value})"


def check_reasons(trial: Trial) -> Iterator[ClaimResult]:
    """Check the default reasons for a batch of the fresh rows of `trial`, and those with the user's wording."""
    table = trial.fresh_table.head(_ROW_COUNT).drop(columns=TARGET)
    arguments = ["--reasons", _REASON_COUNT, *choose_item(([], ["--rate", 0.3]), trial.create_rng("reasons"))]
    output, _ = trial.run_predict(trial.run, table, "--contributions", *arguments)
    subject = f"{trial.model_ids[0]} with {' '.join(map(str, arguments))}"
    is_adverse = ~trial.encode_labels(output["prediction"])
    yield compare_arrays("reason_rows", subject, output["reason1"].notna(), is_adverse)

    reasons = _list_reasons(output)
    contributions = output.filter(like="contribution:").rename(columns=lambda name: name.partition(":")[2])
    yield _check_order(subject, reasons, contributions[is_adverse])
    reasons = reasons.join(reasons["text"].str.extract(_TEXT_PATTERN))
    reasons["cell"] = [table.at[reason.row, reason.column] for reason in reasons.itertuples()]
    is_true = [_states_cell(reason.value, reason.cell) for reason in reasons.itertuples()]
    yield _check_texts(
        "reason_values", subject, reasons, (reasons["name"] == reasons["column"]) & np.array(is_true, bool)
    )
    yield from _check_directions(trial, subject, table, reasons)

    wording_path = trial.directory / "wording.csv"
    pd.DataFrame({"column": _WORDED_COLUMNS, "text": _WORDING}).to_csv(wording_path, index=False)
    output, _ = trial.run_predict(trial.run, table, "--reason-text", wording_path, *arguments)
    yield _check_wording(subject, table, _list_reasons(output))


def _list_reasons(output: pd.DataFrame) -> pd.DataFrame:
    """Return the `row`, `rank`, `column` and `text` of each reason in `output` that names a column."""
    reasons = pd.concat(
        pd.DataFrame(
            {
                "row": output.index,
                "rank": rank,
                "column": output[f"reason{rank + 1}"].astype("str"),
                "text": output[f"reason{rank + 1}_text"].astype("str"),
            }
        )
        for rank in range(_REASON_COUNT)
    )
    return reasons[reasons["column"].notna() & (reasons["column"] != _CUTOFF_REASON)].reset_index(drop=True)


def _check_order(subject: str, reasons: pd.DataFrame, contributions: pd.DataFrame) -> ClaimResult:
    """Check that `reasons` are the most negative `contributions`, in the rows that have a negative one."""
    contributions = contributions[contributions.min(axis=1) < -_TOLERANCE]
    stated = pd.DataFrame(0.0, contributions.index, range(_REASON_COUNT))
    for reason in reasons[reasons["row"].isin(contributions.index)].itertuples():
        stated.at[reason.row, reason.rank] = contributions.at[reason.row, reason.column]
    expected = np.sort(contributions.clip(upper=0), axis=1)[:, :_REASON_COUNT]
    return compare_arrays("reason_order", subject, stated, expected, _TOLERANCE)


def _states_cell(value: str, cell: object) -> bool:
    """Return whether the text `value` stands for `cell`, with either decimal mark."""
    if pd.isna(cell):
        return value == "missing"
    if isinstance(cell, str):
        return value == cell
    return bool(pd.to_numeric(str(value).replace(",", "."), errors="coerce") == cell)


def _check_directions(
    trial: Trial, subject: str, table: pd.DataFrame, reasons: pd.DataFrame
) -> Iterator[ClaimResult]:
    """Check each of `reasons` that calls a value of `table` high or low, by scoring the row with other values."""
    signs = reasons["clause"].str.extract(r"^is (?:too )?(\w+)$")[0].map(_IMPROVING_SIGNS)
    scores = trial.predict_scores(trial.model_ids[0], table)
    train_table = trial.table.iloc[trial.run.read_json("split.json")["search"]]
    for column, column_reasons in reasons.assign(sign=signs).dropna(subset="sign").groupby("column"):
        # ISO dates sort as text.
        train_values = np.sort(train_table[column].replace(SPECIAL_CODE, np.nan).dropna().to_numpy())
        grid = train_values[np.linspace(0, len(train_values) - 1, _GRID_SIZE).round().astype(int)]
        grid_table = table.loc[table.index.repeat(_GRID_SIZE)].assign(**{column: np.tile(grid, len(table))})
        grid_scores = trial.predict_scores(trial.model_ids[0], grid_table).reshape(len(table), _GRID_SIZE)
        is_true = []
        for reason in column_reasons.itertuples():
            gains = grid_scores[reason.row] - scores[reason.row]
            if gains.max() <= _TOLERANCE:
                # In a tree or a rule another column can hide the effect, and then the mean over all rows decides.
                nearest_index = np.searchsorted(grid, reason.cell, "left" if reason.sign < 0 else "right")
                mean_scores = grid_scores.mean(axis=0)
                gains = (
                    mean_scores - mean_scores[np.clip(nearest_index - (reason.sign > 0), 0, _GRID_SIZE - 1)]
                )
            is_improving_side = grid > reason.cell if reason.sign > 0 else grid < reason.cell
            skew = (train_values > reason.cell).mean() - (train_values < reason.cell).mean()
            is_on_stated_side = "too" in reason.clause or reason.sign * skew > -_MEDIAN_TOLERANCE
            is_true.append(is_on_stated_side and (gains[is_improving_side] > 0).any())
        yield _check_texts("reason_directions", subject, column_reasons, is_true)


def _check_wording(subject: str, table: pd.DataFrame, reasons: pd.DataFrame) -> ClaimResult:
    """Check that the columns with the wording have it, with their cell of `table`, and are one of `reasons` a row.

    A missing cell has the default sentence in its place.
    """
    reasons = reasons[reasons["column"].isin(_WORDED_COLUMNS)]
    pattern = re.escape(_WORDING).replace(re.escape("{value}"), "(.+)")
    values = reasons["text"].str.extract(f"^{pattern}$")[0]
    is_true = []
    for value, reason in zip(values, reasons.itertuples(), strict=True):
        cell = table.at[reason.row, reason.column]
        if pd.isna(cell):
            is_true.append(reason.text.startswith(f"{reason.column} is missing, "))
        elif cell == SPECIAL_CODE and "counts as missing" in reason.text:
            is_true.append(reason.text.startswith(f"{reason.column} is {SPECIAL_CODE}, "))
        else:
            is_true.append(_states_cell(value, cell))
    return _check_texts(
        "reason_wording", subject, reasons, ~reasons["row"].duplicated() & np.array(is_true, bool)
    )


def _check_texts(
    kind: str, subject: str, reasons: pd.DataFrame, is_true: list[bool] | pd.Series
) -> ClaimResult:
    """Return the result of the claim of `kind` that all `reasons` are true."""
    false_reasons = reasons[~np.asarray(is_true, bool)]
    detail = f"{subject}: {len(false_reasons)} of {len(reasons)} texts are false"
    if len(false_reasons):
        detail += f"; the first is {false_reasons['text'].iloc[0]!r}, in row {false_reasons['row'].iloc[0]}"
    return make_result(kind, false_reasons.empty, detail)
