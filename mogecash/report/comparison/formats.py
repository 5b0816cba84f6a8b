"""Formats studies as plain text, Markdown, CSV, LaTeX or HTML. Each format escapes the user's text."""

import csv
import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len
from tabulate import tabulate

from mogecash.report.comparison.conclusions import EXPLANATION, list_conclusions
from mogecash.report.comparison.hypervolumes import Hypervolumes, compute_hypervolumes, compute_losses
from mogecash.report.comparison.sheets import SummaryTable, build_summary_tables
from mogecash.report.comparison.studies import Study
from mogecash.utils.text import escape_control_characters, escape_csv_cell

_LINE_WIDTH = 100
_MARKDOWN_ESCAPES = str.maketrans({character: f"\\{character}" for character in "\\`*_[]<>|#&~$"})
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        # After a row's \\, a bare [ or * would be read as its argument.
        "[": "{[}",
        "*": "{*}",
    }
)
_CSV_COLUMNS = ("study", "side", "sheet", "gap", "setup", "versus", "learner", "measure", "value", "sd")
_PER_SEED_COLUMNS = (
    "study",
    "side",
    "setup",
    "seed",
    "primary",
    "gap",
    "hypervolume",
    "models",
    "mean_primary",
    "mean_gap",
    "reference_primary",
    "reference_gap",
)


def format_text(studies: Sequence[Study], _warnings: Sequence[str]) -> str:
    """Return `studies` as plain text. It has no warnings, since the terminal shows them on standard error."""
    lines = []
    for study in studies:
        title = escape_control_characters(study.title)
        lines += [title, "=" * cell_len(title), ""]
        for finding in list_conclusions(study):
            lines += textwrap.wrap(escape_control_characters(finding.headline), _LINE_WIDTH)
            for detail in finding.details:
                lines += textwrap.wrap(
                    escape_control_characters(detail),
                    _LINE_WIDTH,
                    initial_indent="  - ",
                    subsequent_indent="    ",
                )
        lines += [*textwrap.wrap(EXPLANATION, _LINE_WIDTH), ""]
        for table in build_summary_tables(study):
            grid = textwrap.indent(_format_grid(table, "simple", escape_control_characters), "  ")
            lines += [table.title, grid, table.note, ""]
    return "\n".join(lines)


def format_markdown(studies: Sequence[Study], warnings: Sequence[str]) -> str:
    """Return `warnings` and `studies` as Markdown."""
    blocks = [f"> {_escape_markdown(warning)}" for warning in warnings]
    for study in studies:
        blocks.append(f"## {_escape_markdown(study.title)}")
        for finding in list_conclusions(study):
            blocks.append(f"**{_escape_markdown(finding.headline)}**")
            if finding.details:
                blocks.append("\n".join(f"- {_escape_markdown(detail)}" for detail in finding.details))
        blocks.append(EXPLANATION)
        for table in build_summary_tables(study):
            blocks.append(f"### {_escape_markdown(table.title)}")
            blocks.append(_format_grid(table, "pipe", _escape_markdown))
            blocks.append(_escape_markdown(table.note))
    return "\n\n".join(blocks) + "\n"


def format_latex(studies: Sequence[Study], warnings: Sequence[str]) -> str:
    """Return the tables of `studies` as LaTeX, with `warnings` and the conclusions as comments."""
    lines = [r"% Needs \usepackage{booktabs}."]
    lines += [f"% {escape_control_characters(warning)}" for warning in warnings]
    for study in studies:
        for finding in list_conclusions(study):
            lines += [f"% {escape_control_characters(line)}" for line in (finding.headline, *finding.details)]
        for table in build_summary_tables(study):
            lines += ["", *_format_latex_table(study, table)]
    return "\n".join(lines) + "\n"


def format_html(studies: Sequence[Study], warnings: Sequence[str]) -> str:
    """Return `warnings` and `studies` as a self-contained page."""
    from mogecash.report.comparison.page import render_comparison_page  # No other format needs Jinja.

    return render_comparison_page(studies, warnings)


def format_csv(studies: Sequence[Study], _warnings: Sequence[str]) -> str:
    """Return `studies` as CSV, with one statistic to a row so that all tables share one header."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _CSV_COLUMNS, lineterminator="\n")
    writer.writeheader()
    for study in studies:
        for table in build_summary_tables(study):
            writer.writerows(_iter_csv_rows(study, table))
    return buffer.getvalue()


def format_per_seed_csv(studies: Sequence[Study]) -> str:
    """Return CSV text with one row for each run and gap of `studies`.

    Hypervolumes keep every digit, so that a reader's own test of them agrees with the one reported.
    """
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _PER_SEED_COLUMNS, lineterminator="\n")
    writer.writeheader()
    for study in studies:
        for hypervolumes in compute_hypervolumes(study):
            writer.writerows(_iter_per_seed_rows(study, hypervolumes))
    return buffer.getvalue()


def _iter_csv_rows(study: Study, table: SummaryTable) -> Iterator[dict[str, str]]:
    for row in table.rows:
        keys = {"study": study.title, "side": study.split_name, "sheet": table.name, "gap": table.gap_name}
        keys.update(zip(table.key_columns, row.keys, strict=True))
        escaped_keys = {column: _escape_csv(key) for column, key in keys.items()}
        for measure, statistic in zip(table.value_columns, row.statistics, strict=True):
            yield {
                **escaped_keys,
                "measure": measure,
                "value": _format_csv_number(statistic.value),
                "sd": _format_csv_number(statistic.std),
            }


def _iter_per_seed_rows(study: Study, hypervolumes: Hypervolumes) -> Iterator[dict[str, Any]]:
    objectives = hypervolumes.objectives
    primary_name, gap_name = objectives.names
    reference_primary, reference_gap = hypervolumes.reference_values
    for label, results_by_seed in study.setups.items():
        for seed, result in sorted(results_by_seed.items()):
            # Converting the losses again gives back the metric values.
            values = objectives.to_losses(compute_losses(result, objectives))
            mean_primary, mean_gap = values.mean(axis=0).tolist() if len(values) else ("", "")
            yield {
                "study": _escape_csv(study.title),
                "side": study.split_name,
                "setup": _escape_csv(label),
                "seed": seed,
                "primary": primary_name,
                "gap": gap_name,
                "hypervolume": hypervolumes.by_setup[label][seed],
                "models": len(values),
                "mean_primary": mean_primary,
                "mean_gap": mean_gap,
                "reference_primary": _format_csv_number(reference_primary),
                "reference_gap": _format_csv_number(reference_gap),
            }


def _format_cells(table: SummaryTable, escape: Callable[[str], str]) -> list[list[str]]:
    """Return the header and the rows of `table` as text, with `escape` applied to each cell."""
    rows = [[*table.key_columns, *table.value_columns]]
    rows += [[*row.keys, *map(str, row.statistics)] for row in table.rows]
    return [[escape(cell) for cell in row] for row in rows]


def _format_grid(table: SummaryTable, table_format: str, escape: Callable[[str], str]) -> str:
    """Return `table` in tabulate's `table_format`, with `escape` applied to each cell."""
    alignments = ["left"] * len(table.key_columns) + ["right"] * len(table.value_columns)
    cells = _format_cells(table, escape)
    return tabulate(cells, "firstrow", table_format, colalign=alignments, disable_numparse=True)


def _format_latex_table(study: Study, table: SummaryTable) -> list[str]:
    """Return the lines of a booktabs table. The one in tabulate has no caption, and leaves [, * and | unescaped."""
    header, *rows = (" & ".join(cells) + r" \\" for cells in _format_cells(table, _escape_latex))
    caption = _escape_latex(f"{study.title}. {table.title}. {table.note}")
    alignments = "l" * len(table.key_columns) + "r" * len(table.value_columns)
    return [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def _escape_markdown(text: str) -> str:
    return escape_control_characters(text).translate(_MARKDOWN_ESCAPES)


def _escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_LATEX_ESCAPES)


def _escape_csv(text: str) -> str:
    return escape_csv_cell(escape_control_characters(text))


def _format_csv_number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.6g}"


FORMATTERS: dict[str, Callable[[Sequence[Study], Sequence[str]], str]] = {
    "table": format_text,
    "markdown": format_markdown,
    "csv": format_csv,
    "latex": format_latex,
    "html": format_html,
}
