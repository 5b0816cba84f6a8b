import re

import pytest

from mogecash.config.run_config import OPTIONS, Purpose


def list_flags(help_text):
    return re.findall(r"^  (--[\w-]+)", help_text, re.MULTILINE)


def test_run_help_lists_each_option_once_under_its_purpose(invoke_cli):
    _, *parts = re.split(r"^(\S.*):$", invoke_cli("run", "--help").stdout, flags=re.MULTILINE)
    flags_by_heading = dict(zip(parts[::2], map(list_flags, parts[1::2]), strict=True))
    assert list(flags_by_heading) == list(Purpose)
    assert flags_by_heading[Purpose.BASICS] == [
        "--data",
        "--target",
        "--positive",
        "--protected",
        "--time",
        "--out",
    ]
    for option in OPTIONS.values():
        assert [heading for heading, flags in flags_by_heading.items() if option.flag in flags] == [
            option.purpose
        ]


@pytest.mark.parametrize("command", ["run", "audit", "predict", "compare", "history"])
def test_help_describes_each_option_before_its_default(invoke_cli, command):
    assert not re.search(r"^  --\S+( \S+)? +\[default", invoke_cli(command, "--help").stdout, re.MULTILINE)
