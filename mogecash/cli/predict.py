"""`mogecash predict`: decisions for new rows."""

from pathlib import Path

import click

from mogecash.cli import options
from mogecash.report.progress import ProgressDisplay
from mogecash.utils.text import escape_control_characters


@click.command()
@click.argument("source", type=options.PATH, metavar="RUN_OR_MODEL")
@options.table
@click.option("--out", type=options.PATH, metavar="FILE", required=True, help="The CSV file to write.")
@click.option(
    "--model",
    "model_id",
    metavar="ID|all",
    help="Which of a run's models to apply.  [default: the one that `pick` gives]",
)
@click.option(
    "--rate",
    metavar="SHARE",
    help="Select exactly this share of the rows, by score.  [default: those above the model's threshold]",
)
@click.option(
    "--scores",
    is_flag=True,
    help="Add the score, which is above 0.5 where the model's threshold selects the row.",
)
@click.option("--probabilities", is_flag=True, help="Add the calibrated probability of the positive label.")
@click.option(
    "--reasons",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="Give up to N reasons for each adverse decision, as columns and as text.",
)
@click.option(
    "--reasons-for", metavar="LABEL|all", help="The decision that gets reasons.  [default: the adverse one]"
)
@click.option(
    "--reason-text",
    type=options.PATH,
    metavar="FILE",
    help="Your own wording of reasons: a column and its text on each line. Columns may share a text.",
)
@click.option("--contributions", is_flag=True, help="Add what each column adds to the score.")
@click.option("--id", "id_column", metavar="COL", help="A column to copy into the output, as its first.")
@options.add_config_option("allow_changes", default=False)
@options.plugins
def predict(
    source: Path,
    data: Path,
    header: bool | None,
    sheet: str | None,
    model_id: str | None,
    rate: str | None,
    scores: bool,
    probabilities: bool,
    reasons: int | None,
    reasons_for: str | None,
    reason_text: Path | None,
    contributions: bool,
    id_column: str | None,
    allow_changes: bool,
    plugins: tuple[str, ...],
    out: Path,
) -> None:
    """Write one row of predictions for each row of the table, in the labels of the training data.

    RUN_OR_MODEL is a run directory, or a .skops file that `export` wrote.
    """
    from mogecash.data.reading import read_table
    from mogecash.models.decisions import parse_rate
    from mogecash.models.reasons import DEFAULT_REASON_COUNT, ReasonRequest
    from mogecash.selection.model_selection import pick_default_model
    from mogecash.storage.model_files import load_models
    from mogecash.storage.outputs import check_output, write_output
    from mogecash.storage.run_directory import RunDirectory
    from mogecash.workflows.predict import OutputColumns, predict_table

    selection_rate = None if rate is None else parse_rate(rate)
    models = load_models(source, plugins)
    reason_request = None
    if reasons or reason_text or reasons_for is not None:
        reason_request = ReasonRequest.from_options(models, reasons or DEFAULT_REASON_COUNT, reasons_for)
    check_output(out, filter(None, [data, source, reason_text]), [models.metadata.origin.data])
    if model_id is None and source.is_dir():
        choice = pick_default_model(RunDirectory(source))
        model_id = choice.model.id
        click.echo(escape_control_characters(f"Using {model_id}: {choice.reason}."), err=True)
    model_ids = (
        models.model_ids if model_id is None or model_id == "all" else [models.resolve_model_id(model_id)]
    )
    with ProgressDisplay("Reading the table") as progress:
        table = read_table(data, models.has_header if header is None else header, sheet, keep_empty_rows=True)
        if reason_request and reason_text:
            reason_request = reason_request.with_wording(reason_text, models, table)
        output_columns = OutputColumns(
            has_scores=scores,
            has_probabilities=probabilities,
            has_contributions=contributions,
            reasons=reason_request,
            id_column=id_column,
            is_named_by_model=model_id == "all",
        )
        predictions, notes = predict_table(
            models, table, model_ids, output_columns, allow_changes, selection_rate, progress.show_stage
        )
        progress.show_stage("Writing the predictions")
        content = predictions.to_csv(index=False, lineterminator="\n")
    write_output(out, content)
    for line in [*notes, f"Wrote {len(table):,} rows to {out} ({models.mode} mode)."]:
        click.echo(escape_control_characters(line), err=True)
