import runpy
import sys
from pathlib import Path

import pytest

SCRIPTS_DIRECTORY = Path(__file__).resolve().parents[2] / "scripts"
PACKAGE_NAMES = ("benchmarks", "datasets", "reproductions")
ENTRY_POINTS = [
    path
    for package_name in PACKAGE_NAMES
    for path in sorted((SCRIPTS_DIRECTORY / package_name).glob("*.py"))
    if '__name__ == "__main__"' in path.read_text(encoding="utf-8")
]


def pop_script_modules():
    names = [name for name in sys.modules if name.partition(".")[0] in PACKAGE_NAMES]
    return {name: sys.modules.pop(name) for name in names}


@pytest.fixture
def isolate_imports(monkeypatch):
    """Hide scripts/ and its imported modules, as in a new interpreter."""
    monkeypatch.setattr(
        sys, "path", [entry for entry in sys.path if Path(entry).resolve() != SCRIPTS_DIRECTORY]
    )
    saved_modules = pop_script_modules()
    yield
    pop_script_modules()
    sys.modules.update(saved_modules)


@pytest.mark.usefixtures("isolate_imports")
@pytest.mark.parametrize("path", ENTRY_POINTS, ids=lambda path: path.name)
def test_entry_point_runs_as_a_file(path, monkeypatch, capsys):
    sys.path.insert(0, str(path.parent))
    monkeypatch.setattr(sys, "argv", [str(path), "--help"])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(path), run_name="__main__")
    assert exit_info.value.code == 0
    assert "Usage:" in capsys.readouterr().out
