"""Writes a run's report.html and front.svg."""

from importlib.util import find_spec
from pathlib import Path

from mogecash.report.figure import build_figure_layout
from mogecash.report.page import build_template_context
from mogecash.report.templating import TEMPLATE_DIRECTORY, get_template_environment
from mogecash.storage.files import write_file
from mogecash.storage.run_directory import RunDirectory

REPORT_FILENAME = "report.html"
FRONT_PLOT_FILENAME = "front.svg"
# They share one scope, and each uses names that the earlier ones define.
_SCRIPT_FILENAMES = ("plots.js", "selection.js", "choosing.js")


def write_report(run: RunDirectory) -> None:
    """Write report.html and front.svg in the directory of `run`."""
    environment = get_template_environment()
    context = build_template_context(run)
    page = environment.get_template(REPORT_FILENAME).render(
        context,
        plotly_script=_read_plotly_script(),
        script="\n".join(_read_asset(filename) for filename in _SCRIPT_FILENAMES),
        style=_read_asset("report.css"),
    )
    write_file(run.path / REPORT_FILENAME, page)
    layout = build_figure_layout(run.front, context["secondary_names"])
    write_file(
        run.path / FRONT_PLOT_FILENAME, environment.get_template(FRONT_PLOT_FILENAME).render(layout=layout)
    )


def _read_asset(filename: str) -> str:
    return (TEMPLATE_DIRECTORY / filename).read_text("utf-8")


def _read_plotly_script() -> str:
    """Return plotly.js from the package's data. Importing plotly would take longer than writing the report."""
    spec = find_spec("plotly")
    assert spec is not None
    return (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_text("utf-8")
