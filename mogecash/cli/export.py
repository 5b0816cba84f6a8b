"""`mogecash export`: one model as one file."""

import shlex
from functools import partial
from pathlib import Path

import click

from mogecash.cli import options
from mogecash.report.progress import ProgressDisplay
from mogecash.utils.text import escape_control_characters


@click.command()
@click.argument("run", type=options.PATH)
@click.option("--model", "model_id", metavar="ID", required=True, help="An id from front.csv or from `pick`.")
@options.plugins
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="The file to write. Its suffix chooses the format: .skops, .onnx, .sql, or .csv for a scorecard.",
)
def export(run: Path, model_id: str, plugins: tuple[str, ...], out: Path) -> None:
    """Save a model of the run directory RUN as one file, which decides from raw columns on its own."""
    from mogecash.report.card import format_scorecard_csv, format_scorecard_lines
    from mogecash.storage import model_files
    from mogecash.storage.outputs import check_output, is_stream, write_output
    from mogecash.storage.run_directory import RunDirectory
    from mogecash.workflows import export as export_workflow

    check_output(out, [run], [])
    suffix = export_workflow.get_export_format(out)
    front = RunDirectory(run).front
    entry = front.get_model(model_id)
    models = model_files.load_models(run, plugins)
    with ProgressDisplay(f"Writing {entry.id} as {suffix}"):
        content = export_workflow.serialize_export(
            models, entry.id, out, partial(format_scorecard_csv, entry, front)
        )
    write_output(out, content)
    print_line = partial(click.echo, err=is_stream(out))  # A message must not end up inside the model.
    print_line(f"Wrote {entry.id} ({entry.learner}, {models.mode} mode) to {out}.")
    if entry.formula:
        shifts = f"{0.5 - (entry.threshold or 0.5):+.6g}"
        if entry.group_threshold_offsets:
            shifts += ", and a shift by group"
        print_line(
            f"Its score is the logistic function of this formula, {shifts}: {escape_control_characters(entry.formula)}"
        )
    for line in format_scorecard_lines(entry, front):
        print_line(line)
    if entry.contains_training_data:
        print_line("This model holds training rows. Share the file only with people who may see the data.")
    if suffix == ".skops":
        print_line(f"Next: mogecash predict {shlex.quote(str(out))} --data FILE --out predictions.csv")
    elif suffix != ".csv":
        from mogecash.models.export.cells import list_usage_notes
        from mogecash.models.export.graph import find_calibration

        for line in list_usage_notes(models.schema.features, suffix):
            print_line(escape_control_characters(line))
        if not find_calibration(models, entry.id):
            print_line(
                "This model has no calibration, so its probability is empty. `mogecash refit` adds one."
            )
