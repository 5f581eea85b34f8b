import csv
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cst_lib as cst
from cst_lib import atomic
from cst_lib.cli import main
from cst_lib.datasets.offers import PRICES, offers

CASES = Path(__file__).parent / "cases"


def command(path, out, *more):
    return main(["analyze", str(path), "--action", "price", "--outcome", "bought", "--out", str(out), *map(str, more)])


def test_one_command_prices_the_offers_well(tmp_path):
    assert command(CASES / "offers.csv", tmp_path, "--payoff", "revenue") == 0
    table = pd.read_csv(tmp_path / "recommendations.csv").merge(pd.read_csv(CASES / "offers-truth.csv"))
    truth = np.mean([price * table.at[row, f"p_buy_{price}"] for row, price in table["recommendation"].items()])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert len(table) == 5000 and truth >= 7.8
    assert summary["value"]["low"] < truth < summary["value"]["high"]
    assert summary["lift_over_best_single"]["low"] > 0
    assert any("customer_id" in warning for warning in summary["warnings"])


def test_estimates_are_the_doubly_robust_ones_on_the_users_index():
    table, revenue = offers(900, 0)
    table.index = table.index[::-1] * 2
    log = cst.read_log(table.drop(columns="customer_id"), "price", "bought", "revenue")
    model = cst.CST(training=cst.Training(epochs=10, hidden=(16,), learning_rate=0.01))
    result = pickle.loads(pickle.dumps(cst.analyze(log, model, random_state=0)))
    assert result.recommendations.index.equals(table.index) and not hasattr(model, "actions_")
    policy = result.recommendations.to_numpy()[:, None] == PRICES
    known = cst.Log(log.context, log.action, log.outcome, result.cross_fit.propensity, payoff="revenue")
    value = cst.estimate(known, policy, "dr", result.cross_fit.payoff)
    single = cst.estimate(known, np.tile(result.best_single_action == PRICES, (900, 1)), "dr", result.cross_fit.payoff)
    assert result.value.value == pytest.approx(value.value) and result.value.low <= value.low
    assert result.lift_over_logged.value == pytest.approx(value.value - log.reward.mean())
    assert result.lift_over_best_single.value == pytest.approx(value.value - single.value)
    assert result.value.low < revenue[policy].mean() < result.value.high
    np.testing.assert_array_equal(result.score(table)["recommendation"], result.model.recommend(table))


class Contrary:
    """Has no opinion of any outcome. Unless `stable`, the fold that lacks row 0 breaks its ties the other way."""

    def __init__(self, stable):
        self.stable = stable

    def fit(self, log):
        self.action = 0 if self.stable else int(log.context[0, 0] > 0)

    def predict_proba(self, context):
        chance = np.full((len(context), 2), 0.5) + 1e-9 * (np.arange(2) == self.action)
        return np.stack([1 - chance, chance], axis=2)


def test_folds_that_disagree_widen_the_interval():
    rng = np.random.default_rng(0)
    log = cst.Log(np.arange(3000), rng.integers(2, size=3000), rng.integers(2, size=3000), np.full(3000, 0.5))
    widths = []
    for stable in (True, False):
        value = cst.analyze(log, Contrary(stable), random_state=0).value
        widths.append(value.high - value.low)
    # A score's variance is 1/2. Two thirds of the rival choices differ, and each of those adds 1/2 again.
    assert widths == pytest.approx(2 * 1.96 * np.sqrt(np.array([1 / 2, 1 / 2 + 1 / 3]) / 3000), rel=0.03)


def test_amounts_are_valued_unbinned():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=600)
    spend = rng.lognormal(action, 1.0)
    result = cst.analyze(cst.Log(np.zeros(600), action, spend, np.full(600, action.mean())), random_state=0)
    assert len(result.model.classes_) == 8 and set(result.recommendations) == {1}
    assert result.value.value == pytest.approx(spend[action == 1].mean(), rel=0.01)


def test_propensities_that_cannot_be_right_are_pointed_out(base):
    log = cst.Log(**base | {"propensity": [0.9] * 12})
    assert any("1 / propensity averages 1.11" in warning for warning in cst.analyze(log).warnings)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.linspace(5, 9, 400), "Bin a continuous action"),
        (np.zeros(40), "nothing to compare"),
        (np.arange(4) % 2, "needs 6"),
    ],
)
def test_limits(action, message):
    with pytest.raises(ValueError, match=message):
        cst.analyze(cst.Log(np.zeros(len(action)), action, np.arange(len(action)) % 2))


@pytest.fixture
def small(tmp_path):
    offers(24, 0)[0].to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_the_users_text_stays_text(tmp_path):
    table, _ = offers(24, 0)
    table["price"] = table["price"].map({12: "=1+1", 16: "<script>x</script>", 20: "$\\nope$ 价"})
    table["customer_id"] = "@" + table["customer_id"]
    table.rename(columns={"plan": "<b>plan"}).to_csv(tmp_path / "log.csv", index=False)
    assert command(tmp_path / "log.csv", tmp_path, "--score", tmp_path / "log.csv") == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page and "http" not in page
    for name in ("recommendations.csv", "scored.csv"):
        rows = list(csv.reader((tmp_path / name).read_text(encoding="utf-8").splitlines()))
        assert len(rows) == 25 and rows[1][1] == "'@K000000"
        assert not any(cell.startswith(("=", "@", "+")) for row in rows for cell in row)


def test_a_terminal_without_the_users_letters_is_no_error(tmp_path, monkeypatch):
    offers(24, 0)[0].rename(columns={"customer_id": "客户 id"}).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert command(tmp_path / "log.csv", tmp_path) == 0
    assert rb"\u5ba2" in terminal.buffer.getvalue()


def test_a_failed_run_leaves_earlier_output_whole(small, tmp_path, monkeypatch, capsys):
    out = tmp_path / "out"
    assert command(small, out) == 0
    before, calls = {path: path.read_bytes() for path in out.iterdir()}, []

    def full_disk(descriptor):
        calls.append(descriptor)
        if len(calls) == 3:
            raise OSError("No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", full_disk)
    assert command(small, out, "--payoff", "revenue") == 2
    assert command(small, out, "--score", tmp_path / "absent.csv") == 2
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    assert len(capsys.readouterr().err.splitlines()) == 2


def test_mistakes_get_one_line_and_exit_2(small, tmp_path, capsys):
    assert command(small, tmp_path, "--features", "plan,monhts") == 2
    assert command(small, small) == 2
    assert command(small.rename(tmp_path / "scored.csv"), tmp_path) == 2
    assert main(["run", "nonsense"]) == 2
    lines = capsys.readouterr().err.splitlines()
    for line, cause in zip(lines, ["'months'", "is a file", "overwritten", "cst-synthetic"], strict=True):
        assert cause in line
