"""The slow clock's theorem, on the chapter's own simulation."""

import numpy as np
import pytest
from scipy.special import expit

from cst_lib.experiments.catalogue import run_cells

gap_and_bound = run_cells("slow_clock", "check", {"np": np, "expit": expit})["gap_and_bound"]


@pytest.mark.parametrize("k", [2, 4, 8])
def test_the_bound_holds_and_the_gap_shrinks_as_the_root_of_the_rate(k):
    (coarse, coarse_bound), (fine, fine_bound) = (gap_and_bound(rate, k, k=k, runs=100) for rate in (0.1, 0.025))
    assert coarse < coarse_bound and fine < fine_bound
    assert coarse / fine == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("factor", [1, 8])
def test_no_other_clock_obeys_it(factor):
    gap, bound = gap_and_bound(0.025, factor, runs=20)
    assert gap > 2 * bound
