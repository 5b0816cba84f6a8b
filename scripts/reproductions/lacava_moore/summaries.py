"""Medians, ranks and tests. `results` is indexed by seed, table and method, and has a column for each measure."""

import json
from itertools import combinations
from pathlib import Path

import pandas as pd

from mogecash.metrics.significance import compute_mean_ranks, compute_pairwise_wilcoxon
from reproductions.lacava_moore.trials import GERRYFAIR_LEARNERS, METHODS

HYPERVOLUME_LABELS = {
    "hv_fp_aps": "FP-APS",
    "hv_fn_aps": "FN-APS",
    "hv_fp_accuracy": "FP-accuracy",
    "hv_fn_accuracy": "FN-accuracy",
    "prepicked_fp": "Picked, FP",
    "prepicked_fn": "Picked, FN",
}
_PUBLISHED_MEDIANS_PATH = Path(__file__).parents[3] / "tests" / "vectors" / "fair_gp_medians.json"


def tabulate_by_method(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Return `measure` from `results`, with a row for each seed and table, and a column for each method."""
    return results[measure].unstack("method")[METHODS]


def compute_medians(results: pd.DataFrame) -> pd.DataFrame:
    """Return, by measure, table and method, the median of `results` over seeds, and the authors' if they have one."""
    published_medians = json.loads(_PUBLISHED_MEDIANS_PATH.read_text(encoding="utf-8"))["medians"]

    def get_published_median(measure: str, table_name: str, method: str) -> float | None:
        # The authors' GerryFair accuracies come from inverted labels, and only the FP value has been recomputed.
        if measure == "hv_fn_accuracy" and method in GERRYFAIR_LEARNERS:
            return None
        values = published_medians.get(table_name, {}).get(method, {})
        return values.get(f"{measure}_inversion_undone", values.get(measure))

    medians_by_measure = dict(results.groupby(["table", "method"], sort=False).median().items())
    medians = pd.concat(medians_by_measure, names=["measure"]).to_frame("ours")
    medians["authors"] = pd.Series(
        [get_published_median(*key) for key in medians.index], medians.index, float
    )
    return medians


def compute_pairwise_tests(results: pd.DataFrame) -> pd.DataFrame:
    """Return, by measure and pair of methods in `results`, the corrected p-value and the first's wins and losses."""
    rows = []
    for measure in HYPERVOLUME_LABELS:
        values = tabulate_by_method(results, measure)
        p_values = pd.DataFrame(compute_pairwise_wilcoxon(values.to_numpy()), METHODS, METHODS)
        for first, second in combinations(METHODS, 2):
            differences = values[first] - values[second]
            is_win = differences > 0
            rows.append(
                {
                    "measure": measure,
                    "first": first,
                    "second": second,
                    "p": p_values.loc[first, second],
                    "median_lead": differences.median(),
                    "wins": is_win.sum(),
                    "losses": (differences < 0).sum(),
                    **is_win.groupby("table").sum().add_prefix("wins_").to_dict(),
                }
            )
    return pd.DataFrame(rows).set_index(["measure", "first", "second"])


def format_report(results: pd.DataFrame, medians: pd.DataFrame, tests: pd.DataFrame) -> str:
    """Return each measure's `medians` as text, with the mean ranks in `results` and the p-values in `tests`."""
    sections = []
    for measure, measure_medians in medians.groupby("measure", sort=False):
        is_hypervolume = measure in HYPERVOLUME_LABELS
        table = measure_medians.droplevel("measure").unstack("table").swaplevel(axis=1)
        table = table.dropna(axis=1, how="all").sort_index(axis=1, ascending=[True, False]).loc[METHODS]
        if is_hypervolume:
            table["mean rank", ""] = compute_mean_ranks(tabulate_by_method(results, measure).to_numpy())
        sections.append(f"== {measure}: medians\n" + table.to_string(float_format="{:.4f}".format, na_rep=""))
        if is_hypervolume:
            p_values = tests["p"].xs(measure).unstack("first").loc[METHODS[1:], METHODS[:-1]]
            sections.append(
                "Corrected p-values\n" + p_values.to_string(float_format="{:.1e}".format, na_rep="")
            )
    return "\n\n".join(sections)
