from importlib import import_module
from unittest.mock import patch

import pytest
from benchmarks.ablate import ABLATIONS


@pytest.mark.parametrize("heuristic", ABLATIONS)
def test_ablation_patches_an_existing_module_level_name(heuristic):
    dotted_path, replacement = ABLATIONS[heuristic][:2]
    module_name, _, name = dotted_path.rpartition(".")
    module = import_module(module_name)
    assert getattr(module, name) != replacement
    with patch(dotted_path, replacement):
        assert getattr(module, name) is replacement
