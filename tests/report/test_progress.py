import io
import sys

import pytest

from mogecash.report import progress
from mogecash.report.progress import ProgressDisplay


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream_class", [io.StringIO, Terminal])
def test_progress_display_is_silent_for_short_work(monkeypatch, stream_class):
    monkeypatch.setattr(sys, "stderr", stream_class())
    monkeypatch.setattr(progress, "_TERMINAL_DELAY_SECONDS", 1000)
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 1000)
    with ProgressDisplay("Reading") as display:
        display.show_stage("Scoring", 0.5)
    assert sys.stderr.getvalue() == ""


def test_progress_display_logs_escaped_lines_to_pipe(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0)
    with ProgressDisplay("Reading") as display:
        display.show_stage("Scoring", 0.5)
        display.show_stage("Measuring \x1b[2J")
    captured = capsys.readouterr()
    assert captured.out == ""
    stages = [line.partition(" s: ")[2] for line in captured.err.splitlines()]
    assert stages == ["Scoring, 50%", r"Measuring \x1b[2J"]


def test_progress_display_draws_bar_on_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_TERMINAL_DELAY_SECONDS", 0)
    with ProgressDisplay("Reading") as display:
        display._timer.join()
        display.show_stage("Scoring [red]", 0.5)
    assert "Scoring [red]" in sys.stderr.getvalue()
    assert "50%" in sys.stderr.getvalue()
