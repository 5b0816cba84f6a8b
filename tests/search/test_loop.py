"""The assembled loop on fake workers: which parts the options select, and that a seed reproduces a search."""

from collections import Counter
from itertools import count

import pytest

from mogecash.examples import GRAMMAR_DIRECTORY
from mogecash.parallel import TaskFailure
from mogecash.search import scheduler, screening
from mogecash.search.budget import CostBudget
from mogecash.search.stopping import GenerationSummary
from mogecash.storage.journal import JOURNAL_FILE, read_events
from mogecash.storage.journal_schema import GenerationEvent

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shrink_generations")]

# Each fit has two grids of decision rules, so a trial may need only a sweep, or a fit that was evicted.
GRAMMAR = """
<m> ::= <l> >> Cutoff(rate=<real 0.1..0.3 step 0.1>, average=2) | <l> >> Cutoff(rate=0.7)
<l> ::= Ridge(alpha=<int 1..20>) | DecisionTreeClassifier(max_depth=<int 1..20>)
"""
LONG_SEARCH_OPTIONS = {"population": 6, "generations": 8, "folds": 3}


@pytest.fixture(autouse=True)
def replace_warm_start(set_warm_start):
    set_warm_start(["Ridge(alpha=3)"])


@pytest.fixture
def run_loop(make_loop, tmp_path):
    """Return a function that runs a search, and returns its loop, its FakeWorkers and its GenerationEvents.

    `set_up` receives the FakeWorkers first. Of a generation that was logged twice, only the last event is returned.
    """

    def run_fake_search(grammar_text=GRAMMAR, run_name="run", set_up=lambda _: None, **options):
        loop, workers = make_loop(grammar_text, run_name, **options)
        set_up(workers)
        loop.run(options.get("population", 6))
        events = {event.generation: event for event in read_events(tmp_path / run_name, GenerationEvent)}
        return loop, workers, list(events.values())

    return run_fake_search


@pytest.fixture
def overlap_generations(monkeypatch, force_screening):
    monkeypatch.setattr(scheduler, "LONG_SEARCH_TRIAL_COUNT", 24)


def count_states(generations):
    return Counter(individual.state for event in generations for individual in event.individuals)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"screening": False}, True),
        ({"ge": ("surrogate=no",)}, False),
        ({"preset": "paper"}, False),
        ({"method": "random"}, False),
    ],
    ids=str,
)
def test_options_select_surrogate(run_loop, surrogate_spy, options, expected):
    loop, _, _ = run_loop(population=16, generations=2, **options)
    assert len(loop.history.generations) == 2
    assert surrogate_spy.called == expected


@pytest.mark.parametrize("surrogate", ["yes", "no"])
def test_tight_budget_delays_fits_but_drops_none(run_loop, monkeypatch, surrogate):
    monkeypatch.setattr(
        screening.ScreeningPolicy, "build_budget", lambda _, has_probe: CostBudget(3, lambda genome: 1)
    )
    grammar_text = "<m> ::= Ridge(alpha=<int 1..20>)"
    loop, workers, generations = run_loop(grammar_text, generations=99, ge=(f"surrogate={surrogate}",))
    assert all(len(event.individuals) < 6 for event in generations)
    assert count_states(generations) == {"fitted": 20}
    assert sorted(workers.pool.list_names("fit")) == sorted(f"Ridge(alpha={alpha})" for alpha in range(1, 21))
    assert loop.stopper.stop_reason == "exhausted"


def test_start_genomes_beyond_population_are_all_fitted(run_loop, monkeypatch):
    monkeypatch.setattr(
        screening.ScreeningPolicy, "build_budget", lambda _, has_probe: CostBudget(1, lambda genome: 100)
    )
    start = tuple(f"Ridge(alpha={alpha})" for alpha in range(4, 20))
    _, workers, _ = run_loop("<m> ::= Ridge(alpha=<int 1..20>)", start=start, population=2, generations=None)
    assert set(workers.pool.list_names("fit")[: len(start)]) == set(start)


def test_equivalent_configurations_are_fitted_once(run_loop):
    grammar_text = """
    <m> ::= SVC(kernel=<kernel>, gamma=<int 1..3>) | DecisionTreeClassifier(criterion=<criterion>)
    <kernel> ::= linear | rbf
    <criterion> ::= gini | entropy | log_loss"""
    loop, workers, _ = run_loop(grammar_text, generations=99)
    names = workers.pool.list_names("fit")
    assert [sum(word in name for name in names) for word in ("linear", "rbf", "criterion")] == [1, 3, 2]
    assert loop.stopper.stop_reason == "exhausted"


@pytest.mark.parametrize("screens", [True, False])
def test_every_trial_is_fitted_in_full_only_without_screening(run_loop, force_screening, screens):
    _, workers, generations = run_loop(generations=2, folds=3, screening=screens)
    assert bool(workers.executor.counts["screen"]) == screens
    assert count_states(generations).keys() == ({"fitted", "screened out"} if screens else {"fitted"})
    assert count_states(generations).total() == 12


def test_search_ends_early_if_every_fit_fails(run_loop):
    def crash_workers(workers):
        workers.pool.handler = lambda task: TaskFailure(timed_out=False, seconds=1.0)

    loop, _, generations = run_loop(set_up=crash_workers, generations=99)
    assert len(generations) < 10
    assert count_states(generations).keys() == {"crashed"}
    assert not loop.archive


@pytest.mark.parametrize(
    "options",
    [
        {"population": 2, "generations": 9},
        {"objectives": "accuracy"},
        {"objectives": "accuracy,spd,aod,eod,fpr_gap"},
        {"upper_bounds": ("spd=0.0001",)},
        {"ge": ("variation=codon", "repair=no"), "population": 12},
    ],
    ids=str,
)
def test_surrogate_fills_every_generation(run_loop, surrogate_spy, options):
    options = {"population": 6, "generations": 4} | options
    loop, _, generations = run_loop(**options)
    assert surrogate_spy.called
    assert count_states(generations).total() == options["population"] * options["generations"]
    assert loop.archive.front


@pytest.mark.usefixtures("overlap_generations")
def test_search_is_independent_of_completion_order_kill_and_interruption(run_loop, surrogate_spy, tmp_path):
    def run_long_search(run_name, **options):
        loop, workers, generations = run_loop(run_name=run_name, **LONG_SEARCH_OPTIONS | options)
        return (loop.archive.candidates, generations), workers

    expected, workers = run_long_search("uninterrupted")
    assert surrogate_spy.called
    assert workers.executor.counts.keys() == {"screen", "fit", "sweep"}

    # A kill leaves a prefix of the journal. This one has lost its scores too.
    journal_text = (tmp_path / "uninterrupted" / JOURNAL_FILE).read_text()
    (tmp_path / "killed").mkdir()
    (tmp_path / "killed" / JOURNAL_FILE).write_text(journal_text[: len(journal_text) // 2])
    assert run_long_search("killed", is_reversed=True)[0] == expected

    interruption_index = workers.executor.counts.total() // 2

    def schedule_interruption(workers):
        result_indices = count()

        def interrupt_when_due():
            workers.clock.interrupted = next(result_indices) >= interruption_index

        workers.executor.on_result = interrupt_when_due

    assert run_long_search("interrupted", set_up=schedule_interruption, is_reversed=True)[0] != expected
    assert run_long_search("interrupted")[0] == expected


def test_replay_after_deadline_restores_whole_archive(run_loop):
    def expire_deadlines(workers):
        workers.clock.fit_deadline = workers.clock.sweep_deadline = 0

    options = {"generations": 12, "population": 6, "screening": False, "ge": ("surrogate=no",)}
    original, workers, _ = run_loop(**options)
    assert (
        max(Counter(workers.pool.list_names("fit")).values()) == 2
    )  # Some fit was evicted and needed again.
    replayed, replay_workers, _ = run_loop(set_up=expire_deadlines, **options)
    assert replay_workers.pool.submitted_tasks == []
    assert replayed.archive.candidates == original.archive.candidates


@pytest.mark.parametrize(("mode", "is_short"), [("blind", True), ("neutral", False)])
def test_search_may_stop_soon_if_grammar_yields_its_warm_start(make_loop, mode, is_short):
    # With one gap among the objectives, the starting genomes fill less than half of a generation.
    grammar_text = (GRAMMAR_DIRECTORY / "cash.bnf").read_text()
    loop, _ = make_loop(grammar_text, objectives="accuracy,spd", mode=mode, population=24, generations=None)
    loop.scheduler.batch_count = 2
    assert loop.stopper.should_stop([GenerationSummary(24, 0.1, 30)] * 2) is is_short
