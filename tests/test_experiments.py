"""The metrics, summaries and baselines behind the tables."""

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import hamming_loss, log_loss

import cst_lib as cst
from cst_lib.datasets.conversion import label_set_feedback
from cst_lib.datasets.multilabel import Labelled
from cst_lib.datasets.offers import offers
from cst_lib.datasets.pricing import pricing
from cst_lib.experiments import metrics, poem_baselines
from cst_lib.experiments.method_map import problem_at
from cst_lib.experiments.plain_versions import plain_poem, plain_poem_objective
from cst_lib.experiments.poem_slides import losses
from cst_lib.experiments.store import as_frame
from cst_lib.experiments.task import Row
from cst_lib.presenting import tables


def test_metrics_match_scikit_learn_and_a_loop():
    problem = pricing("D1", 0, rows=200, test_rows=50)
    chance, outcome = problem.test_probability, problem.test_outcome
    scores = metrics.score_oracle(problem)
    assert scores["hamming"] == pytest.approx(hamming_loss(outcome, chance > 0.5))
    assert scores["soft_margin"] == pytest.approx(log_loss(outcome.ravel(), chance.ravel()))
    best = [max(range(1, 11), key=lambda price: price * row[price - 1]) for row in chance]
    assert scores["reward"] == sum(price * row[price - 1] for price, row in zip(best, outcome, strict=True))


def test_label_set_losses():
    assert losses(np.array([[0.9, 0.6]]), np.array([[1, 0]])) == pytest.approx({"hamming": 0.7, "best_guess": 1})


def test_differences_are_paired_by_seed():
    a, b = [1.0, 5.2, 9.1], [0.5, 4.5, 8.5]
    rows = as_frame(
        [Row("D1", "A", s, "m", a[s]) for s in (0, 1, 2)] + [Row("D1", "B", s, "m", b[s]) for s in (2, 0, 1)]
    )
    low, high = stats.ttest_rel(a, b).confidence_interval()
    assert tables.differences(rows, "m", ["A"], "B").iat[0, 0] == f"+0.600 ± {(high - low) / 2:.3f} *"
    assert tables.table(rows, "m", ["A"]).iat[0, 0] == f"5.100 ± {stats.sem(a):.3f}"


@pytest.fixture
def data():
    context = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    return Labelled(context[:400], 1 * (context[:400] > 0), context[400:], 1 * (context[400:] > 0))


def test_the_additive_direct_method_recovers_labels_from_their_sum(data):
    chance = poem_baselines.additive_direct_method(label_set_feedback(data, 0)[0], data.test_context, 0)
    assert ((chance > 0.5) == data.test_labels).mean() > 0.93


def test_the_crf_is_logistic_regression(data, monkeypatch):
    monkeypatch.setattr(poem_baselines, "CRF_STRENGTHS", [0.5])
    train, _ = poem_baselines.splits(np.arange(400), 4, 0)[0]
    expected = LogisticRegression(C=0.5, solver="liblinear", tol=1e-8).fit(data.context[train], data.labels[train, 1])
    np.testing.assert_allclose(
        poem_baselines.supervised_crf(data, 0, 100, "cpu").weights[:, 1], expected.coef_[0], atol=5e-3
    )


def test_the_benchmarks_two_poems_solve_one_problem(data):
    log, _ = label_set_feedback(data, 0)
    objective = plain_poem_objective(log, 20.0, 50.0)
    assert optimize.check_grad(lambda w: objective(w)[0], lambda w: objective(w)[1], np.linspace(-1, 1, 12)) < 1e-5
    ours = cst.POEM(variance_penalty=20.0, clip=50.0).fit(log)
    assert objective(ours._candidates.ravel())[0] == pytest.approx(plain_poem(log, 20.0, 50.0, 200).fun, abs=1e-4)


def test_the_map_has_true_holes_and_the_null_world_no_best_price():
    assert (problem_at("D2", "overlap", 3, 0).logging_policy == 0).mean() == 0.5
    np.testing.assert_allclose(np.ptp(offers(50, 0, price_matters=False)[1], axis=1), 0, atol=1e-12)
