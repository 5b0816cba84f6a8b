import pytest
from click.testing import CliRunner

from mogecash.cli import main


@pytest.mark.slow
def test_main_writes_utf8_when_redirected_under_cp1252(tmp_path):
    grammar = tmp_path / "grammar.bnf"
    grammar.write_text("<m> ::= KeepColumns(columns=(staż,)) >> Ridge()", encoding="utf-8")
    runner = CliRunner(charset="cp1252")
    result = runner.invoke(main, ["grammar", "sample", str(grammar)], catch_exceptions=False)
    assert "staż" in result.stdout_bytes.decode("utf-8")
    result = runner.invoke(main, ["grammar", "sample", str(tmp_path / "staż.bnf")], catch_exceptions=False)
    assert "staż.bnf" in result.stderr_bytes.decode("utf-8")
