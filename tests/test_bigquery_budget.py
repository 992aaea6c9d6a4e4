import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ciguard.warehouses.bigquery.budget import MIB, Budget, Estimate, OverBudget, billable


def run(budget, estimate, cost, node="model"):
    """A job as BigQuery runs it: it fails, free of charge, if it would pass its cap."""
    try:
        with budget.reserve(node, estimate) as reservation:
            time.sleep(0.01)
            if reservation.cap is not None and cost > reservation.cap:
                return "capped"
            reservation.billed = cost
            return "ran"
    except OverBudget:
        return "refused"


def run_together(budget, estimate, cost):
    with ThreadPoolExecutor(8) as pool:
        return sorted(pool.map(lambda _: run(budget, estimate, cost), range(8)))


def test_small_jobs_at_once_do_not_pass_the_budget_together():
    budget = Budget(35)
    assert run_together(budget, Estimate(10), 10) == ["ran"] * 3 + ["refused"] * 5
    assert budget.billed() == {"model": 30}


def test_jobs_of_unknown_cost_do_not_pass_it_either():
    budget = Budget(35)
    assert run_together(budget, Estimate(0, complete=False), 10) == ["capped"] * 5 + ["ran"] * 3
    assert budget.billed() == {"model": 30}


def test_an_upper_bound_is_given_back_once_the_bill_is_known():
    assert run_together(Budget(35), Estimate(20), 1) == ["ran"] * 8


def test_a_spent_budget_still_caps_jobs_and_lets_free_ones_run():
    budget = Budget(10)
    assert run(budget, Estimate(10), 10) == "ran"
    assert run(budget, Estimate(0, complete=False), 5) == "capped"
    assert run(budget, Estimate(0), 0) == "ran"


def test_without_a_budget_bytes_are_still_counted():
    budget = Budget(None)
    assert run(budget, Estimate(2**50), 2**50) == "ran"
    assert budget.billed() == {"model": 2**50}


@pytest.mark.parametrize(
    ("processed", "tables", "mebibytes"), [(0, 1, 0), (1, 1, 10), (1, 3, 30), (50 * MIB + 1, 1, 51)]
)
def test_an_estimate_is_rounded_as_the_bill_will_be(processed, tables, mebibytes):
    assert billable(processed, tables) == mebibytes * MIB


def test_rationed_work_gets_a_quarter_and_never_starves_the_build():
    budget = Budget(100)
    with budget.rationed():
        with budget.reserve("base", Estimate(20)) as reservation:
            assert reservation.cap == 25
            reservation.billed = 20
        with pytest.raises(OverBudget), budget.reserve("base", Estimate(6)):
            pass
    with budget.reserve("head", Estimate(90)) as reservation:
        reservation.billed = 90
    with budget.rationed():
        assert budget.left() == 0
    assert (budget.rationed_bytes, budget.billed()) == (20, {"head": 90})
