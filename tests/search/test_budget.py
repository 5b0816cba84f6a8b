"""The cost budget. In these tests a genome is its own cost."""

import numpy as np
import pytest

from mogecash.search.budget import CostBudget, compute_allowance

ALLOWANCE = 10


@pytest.fixture
def budget():
    budget = CostBudget(ALLOWANCE, float)
    budget.start_generation()
    return budget


def count_affordable(budget, cost):
    return sum(budget.try_consume(cost) for _ in range(100))


def test_costly_genome_does_not_block_cheap_ones(budget):
    assert budget.try_consume(1000)
    for _ in range(3):
        assert not budget.try_consume(1000)
        assert count_affordable(budget, 1) == ALLOWANCE / 2
        budget.start_generation()


def test_second_costly_genome_waits_until_first_is_repaid(budget):
    decisions = []
    for _ in range(7):
        decisions.append(budget.try_consume(30))
        budget.start_generation()
    # Half of each allowance goes to the first genome, so the sixth generation makes its last repayment.
    assert decisions == [True, False, False, False, False, True, False]


def test_unspent_allowance_is_forfeited(budget):
    for _ in range(5):
        budget.start_generation()
    assert count_affordable(budget, 1) == ALLOWANCE + 1  # The last one is the overdraft.


def test_probe_generation_gets_half_allowance_and_no_overdraft():
    budget = CostBudget(ALLOWANCE, float, has_probe=True)
    affordable_counts = []
    for _ in range(3):
        budget.start_generation()
        affordable_counts.append(count_affordable(budget, 2.5))
    # The first generation's overdraft costs the probe half of its allowance.
    assert affordable_counts == [5, 1, 5]


@pytest.mark.parametrize("seed", range(3))
def test_total_cost_keeps_to_allowance(seed):
    costs = np.random.default_rng(seed).lognormal(0, 1.5, size=(300, 24)).clip(max=100)
    budget = CostBudget(ALLOWANCE, float)
    total = 0
    for generation_count, generation_costs in enumerate(costs, 1):
        budget.start_generation()
        total += sum(cost for cost in generation_costs if budget.try_consume(cost))
        assert total <= generation_count * ALLOWANCE + costs.max()
    assert total > 0.8 * len(costs) * ALLOWANCE


def test_compute_allowance_scales_with_population_and_cheapest_fits():
    def compute_for_costs(costs, population_size=10):
        # The typical configuration is the only one that is not a number.
        return compute_allowance(lambda cost: cost if isinstance(cost, int) else 1, costs, population_size)

    typical_allowance = compute_for_costs([1] * 20)
    assert compute_for_costs([1] * 20, population_size=30) == pytest.approx(3 * typical_allowance)
    assert compute_for_costs([1] * 10 + [50] * 10) == compute_for_costs([]) == typical_allowance
    assert compute_for_costs([50] * 20) == pytest.approx(50 * typical_allowance)
