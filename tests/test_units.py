"""No split divides a group, or the replays of one context."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit

import cst_lib as cst
from cst_lib import propensity
from cst_lib.analysis import cross_fit
from cst_lib.engine.job import Job
from cst_lib.learners import neural, poem
from cst_lib.units import joined, replays, splits

CUSTOMER = np.repeat(np.arange(150), 4)


def customers(tied_by):
    """With a group, a clock makes every row's context its own. Without one, the context is replayed."""
    rng = np.random.default_rng(0)
    context, group = rng.normal(size=(150, 5))[CUSTOMER], CUSTOMER if tied_by == "group" else None
    context = context if group is None else np.column_stack([context, rng.random(600)])
    return cst.Log(context, rng.integers(3, size=600), rng.integers(2, size=600), group=group)


def same_partition(first, second):
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


SHORT = cst.Training(epochs=2, hidden=(4,))
FITS = {
    "early stopping": cst.DirectMethod(training=SHORT).fit,
    "weight decay": cst.DirectMethod(weight_decay="auto", training=SHORT).fit,
    "HSIC": cst.HSIC(training=SHORT).fit,
    "BanditNet": cst.BanditNet("auto", training=SHORT).fit,
    "POEM": cst.POEM(max_iter=2).fit,
    "the paper's POEM": cst.POEM(anchor=False, max_iter=2).fit,
    "analyze": lambda log: cst.analyze(log, cst.DirectMethod(training=cst.Training.paper(1))),
}


@pytest.mark.filterwarnings("ignore::cst_lib.LogWarning")
@pytest.mark.parametrize("tied_by", ["group", "replay"])
@pytest.mark.parametrize("name", FITS)
def test_no_split_divides_a_customer(name, tied_by, monkeypatch):
    seen, split = [], Job.split.func

    def noted(*given, **named):
        seen.extend(folds := splits(*given, **named))
        return folds

    for module in (neural, poem, propensity, cross_fit):
        monkeypatch.setattr(module, "splits", noted)
    monkeypatch.setattr(Job, "split", property(lambda job: seen.append(parts := split(job)) or parts))
    FITS[name](customers(tied_by))
    assert any(len(held) for _, held in seen)
    assert not any(set(CUSTOMER[train]) & set(CUSTOMER[held]) for train, held in seen)


@pytest.mark.parametrize("named", [True, False])
def test_repeated_customers_are_not_learnt_by_heart(named):
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(400), 8)
    context = rng.normal(size=(2400, 10))
    chance, action = expit(1.5 * context[:, :3] + 2.5 * rng.normal(size=(2400, 1))), rng.integers(3, size=400)[unit]
    log = cst.Log(context[unit], action, 1 * (rng.random(3200) < chance[unit, action]), group=unit if named else None)
    guess, truth = cst.DirectMethod(random_state=0).fit(log).predict_proba(context[400:])[..., 1], chance[400:]
    assert -(truth * np.log(guess) + (1 - truth) * np.log(1 - guess)).mean() < 0.66  # a coin has 0.693


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_replays_are_found(form):
    words = 1.0 * (np.random.default_rng(0).random((150, 200)) < 0.1)
    assert same_partition(replays(form(words[CUSTOMER]), 0), CUSTOMER)


@pytest.mark.parametrize("levels", [(2,), (2, 24), (300,), (10, 10, 10)])
def test_categories_that_coincide_by_chance_are_no_replays(levels):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({str(i): pd.Categorical(rng.integers(k, size=3000)) for i, k in enumerate(levels)})
    assert cst.Log(table, rng.integers(2, size=3000), rng.integers(2, size=3000)).unit_index is None


def test_two_numberings_are_joined():
    assert same_partition(joined(np.array([0, 0, 1, 2, 3]), np.array([0, 1, 1, 2, 2])), np.array([0, 0, 0, 1, 1]))


@pytest.mark.parametrize("shown_by", ["name", "uneven copies", "group"])
def test_each_recurring_store_is_learnt(shown_by):
    rng = np.random.default_rng(0)
    store = rng.integers(150, size=3000) if shown_by == "uneven copies" else np.arange(3000) % 150
    context = pd.DataFrame(rng.normal(size=(150, 20))[store])
    context = context.assign(store=pd.Categorical(store)) if shown_by == "name" else context
    action, best = rng.integers(2, size=3000), rng.integers(2, size=150)[store]
    outcome = rng.random(3000) < np.where(action == best, 0.8, 0.2)
    log = cst.Log(context, action, outcome, group=range(3000) if shown_by == "group" else None)
    assert log.unit_index is None or len(set(log.unit_index)) == 3000
    assert (cst.DirectMethod(random_state=0).fit(log).recommend(context) == best).mean() > 0.9


@pytest.mark.parametrize("seed", range(6))
def test_a_group_with_most_of_the_rows_is_trained_on(seed):
    rows, group = np.arange(200), np.repeat([0, 1, 2], [180, 10, 10])
    job = Job(np.zeros((200, 1)), rows, 2, None, cst.Training(), seed, units=group)
    for train, held in (job.split, splits(rows, 4, seed, group, fewer=True)[0]):
        assert len(train) >= 180 and len(held) >= 10


@pytest.mark.parametrize("groups", [1, 2, 3])
@pytest.mark.parametrize("name", ["early stopping", "HSIC", "POEM"])
def test_a_log_with_few_groups_can_be_fitted(name, groups):
    rng = np.random.default_rng(0)
    action, outcome = rng.integers(2, size=(2, 90))
    log = cst.Log(rng.normal(size=(90, 2)), action, outcome, [0.5] * 90, group=np.arange(90) % groups)
    assert len(FITS[name](log).recommend(log.context)) == 90
