import math

from benchmarks.moge_versus_random import PairedResult, compute_times, format_table

from mogecash.storage.journal_schema import ProgressEvent


def make_events(*steps):
    return [
        ProgressEvent(generation=generation, seconds=seconds, hypervolume=hypervolume, best_value=None)
        for generation, (seconds, hypervolume) in enumerate(steps, 1)
    ]


def test_compute_times_targets_the_final_hypervolume_of_random_search():
    random_events = make_events((5, 0.1), (20, 0.3), (40, 0.3))
    assert compute_times(make_events((5, 0.1), (10, 0.3), (40, 0.5)), random_events) == (10, 20, 40)
    assert compute_times(make_events((5, 0.1), (40, 0.29)), random_events) == (math.inf, 20, 40)


def test_format_table_includes_infinite_times_in_the_median():
    results_by_task = {
        "a": [PairedResult(10, 20, 40, 3, 1), PairedResult(20, 20, 40, 5, 2)],
        "b": [PairedResult(math.inf, 20, 40, 1, 3)],
    }
    assert list(format_table({"g.bnf": results_by_task}))[2:] == [
        "| g.bnf | a | 2 of 2 | 0.38 | 0.75 | 4.00 | 1.50 |",
        "| g.bnf | b | 0 of 1 | never | never | 1.00 | 3.00 |",
        "| g.bnf | all | 2 of 3 | 0.50 | 1.00 | 3.00 | 2.00 |",
    ]
