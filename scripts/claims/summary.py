"""For each kind of claim, the share that fails beside the share that chance allows, and the verdict."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from scipy.special import betainc

VERDICT_LEVEL = 0.01
# A claim this many standard errors beyond its limit is no chance failure, however rare it is.
MAX_EXCESS = 4.0

Record = dict[str, Any]


def summarize_claims(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row for each kind of claim in `records`. Its column `holds` is the verdict."""
    results = _collect_results(records).query("status != 'refused'")
    results = results.assign(failed=results["status"] == "failed")
    by_kind = results.groupby("kind")
    summary = by_kind.agg(
        trials=("seed", "nunique"),
        checked=("failed", "size"),
        failed=("failed", "sum"),
        share=("failed", "mean"),
        allowed=("level", "max"),
        max_excess=("excess", "max"),
    )
    # Claims of one trial are correlated, so the binomial test counts trials, each by the share of its claims that fail.
    failed_trials = results.groupby(["kind", "seed"])["failed"].mean().groupby("kind").sum()
    p_values = betainc(failed_trials, summary["trials"] - failed_trials + 1, summary["allowed"])
    summary["p_value"] = p_values.where(failed_trials > 0, 1.0)
    statistical_kind_count = max((summary["allowed"] > 0).sum(), 1)
    is_chance = summary["p_value"] >= VERDICT_LEVEL / statistical_kind_count
    return summary.assign(holds=is_chance & (summary["max_excess"] <= MAX_EXCESS))


def is_successful(summary: pd.DataFrame) -> bool:
    """Return whether `summary` has claims, and every kind of them holds."""
    return not summary.empty and bool(summary["holds"].all())


def format_failures(record: Record) -> Iterator[str]:
    """Yield the seed and scenario of `record` and a line for each failed claim, if there is one."""
    failures = [result for result in record["results"] if result["status"] == "failed"]
    if failures:
        yield f"Seed {record['seed']}: {json.dumps(record['scenario'])}"
    for failure in failures:
        excess = f" ({failure['excess']:.1f} standard errors beyond)" if failure["excess"] else ""
        yield f"  {failure['kind']}: {failure['detail']}{excess}"


def format_report(records: Sequence[Record]) -> Iterator[str]:
    """Yield the lines of the report on `records`: failures, refusals, the table of claims and the verdict."""
    for record in records:
        yield from format_failures(record)
    results = _collect_results(records)
    refusals = results.query("status == 'refused'")
    yield f"\nRefusals: {len(refusals)}"
    for (kind, detail), seeds in refusals.groupby(["kind", "detail"])["seed"]:
        yield f"  {kind}, seeds {', '.join(map(str, seeds))}: {detail}"
    summary = summarize_claims(records)
    formats = {"share": "{:.1%}", "allowed": "{:.0%}", "max_excess": "{:.1f}", "p_value": "{:.2g}"}
    yield "\n" + summary.to_string(formatters={name: text.format for name, text in formats.items()}) + "\n"
    for title, rows in (
        ("Exact", summary.query("allowed == 0")),
        ("Statistical", summary.query("allowed > 0")),
    ):
        if checked_count := rows["checked"].sum():
            failed_count = rows["failed"].sum()
            yield (
                f"{title} claims: {failed_count} of {checked_count} failed ({failed_count / checked_count:.1%}); "
                f"chance allows {rows['allowed'] @ rows['checked'] / checked_count:.1%}."
            )
    mean_seconds = sum(record["cpu_seconds"] for record in records) / len(records)
    verdict = "passed" if is_successful(summary) else "FAILED"
    yield f"{len(records)} trials, with a mean of {mean_seconds:.1f} s of CPU: {verdict}."


def _collect_results(records: Sequence[Record]) -> pd.DataFrame:
    return pd.json_normalize(list(records), "results", "seed")
