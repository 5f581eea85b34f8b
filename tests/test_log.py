import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import cst_lib as cst

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def with_value(values, row, value):
    return [value if i == row else v for i, v in enumerate(values)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": [0] * 11}, "lengths differ.*action has 11"),
        ({"context": [], "action": [], "outcome": [], "propensity": []}, "empty"),
        ({"context": np.zeros((12, 0))}, "no features"),
        ({"context": np.zeros((12, 2, 2))}, r"\(rows, features\)"),
        ({"context": [np.inf] + [0] * 11}, "infinite at row 0"),
        ({"context": sparse.csr_array([[np.nan]] * 12)}, "sparse context"),
        ({"context": pd.DataFrame(np.zeros((12, 2)), columns=["x", "x"])}, "more than one column"),
        ({"outcome": "bought"}, "one value for each row"),
        ({"outcome": ["won", "lost"] * 6}, "success"),
        ({"outcome": ["won", "lost"] * 6, "success": "sold"}, "'sold' is not in"),
        ({"outcome": ["won", "lost", "open"] * 4, "success": "won"}, "two outcomes"),
        ({"outcome": [np.inf] + [1.5] * 11}, "infinite"),
        ({"action": ["a", 1] * 6}, "mixes kinds"),
        ({"actions": [0, 1]}, "not among the declared actions.*rows 8, 9"),
        ({"action": ["a", "b"] * 6, "payoff": "revenue"}, "numeric actions"),
        ({"payoff": "profit"}, "payoff"),
        ({"payoff": lambda action, outcome: np.nan}, "finite"),
        ({"payoff": lambda action, outcome: 1 / outcome}, r"payoff\(0, 0\) failed"),
        ({"context": pd.Series(range(12)), "outcome": pd.Series([0, 1] * 6)[::-1]}, "different orders"),
    ],
)
def test_bad_input_names_its_cause(base, change, message):
    with pytest.raises(ValueError, match=message):
        cst.Log(**base | change)


@pytest.mark.parametrize("part", ["action", "outcome", "propensity"])
@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, " "])
def test_a_missing_value_is_an_error_with_its_row(base, part, blank):
    with pytest.raises(ValueError, match=f"{part} is missing at row 7"):
        cst.Log(**base | {part: with_value(base[part], 7, blank)})


@pytest.mark.parametrize(("value", "hint"), [(0, "rounded"), (33.3, "percentages"), (-1.1, "logarithms")])
def test_a_bad_propensity_gets_column_row_and_hint(base, value, hint):
    propensity = pd.Series(with_value(base["propensity"], 2, value), name="p")
    with pytest.raises(ValueError, match=f"column 'p' .* at row 2.*{hint}"):
        cst.Log(**base | {"propensity": propensity})


@seeded
@given(st.floats(), st.integers(0, 3))
@pytest.mark.filterwarnings("ignore::cst_lib.LogWarning")
def test_a_propensity_is_accepted_exactly_when_it_is_a_probability(value, row):
    arguments = np.zeros(4), [0, 1, 0, 1], [0, 0, 1, 1], with_value([0.5] * 4, row, value)
    if 0 < value <= 1:
        assert cst.Log(*arguments).propensity[row] == value
    else:
        with pytest.raises(ValueError, match=f"at row {row}"):
            cst.Log(*arguments)


@seeded
@given(st.lists(st.integers(-5, 5), min_size=1) | st.lists(st.text("abB1", min_size=1), min_size=1))
def test_action_labels_survive(action):
    log = cst.Log(np.zeros(len(action)), action, np.ones(len(action)))
    assert (log.actions.tolist(), log.action.tolist()) == (sorted(set(action)), action)


@seeded
@given(st.lists(st.just(0.0) | st.floats(-1e6, 1e6), min_size=30, max_size=120))
def test_amounts_keep_their_value_and_their_bins_keep_the_mean(amounts):
    log = cst.Log(np.zeros(len(amounts)), np.zeros(len(amounts)), amounts)
    assert log.reward.tolist() == amounts
    assert log.classes[log.class_index].mean() == pytest.approx(np.mean(amounts), abs=1e-6)
    assert len(log.classes) <= 20


def test_a_common_amount_gets_its_own_bin():
    log = cst.Log(np.zeros(1000), np.zeros(1000), np.r_[np.zeros(900), np.arange(1, 101)])
    assert (log.classes[0], len(log.classes), (log.class_index == 0).sum()) == (0, 8, 900)


@pytest.mark.parametrize(
    ("outcome", "success", "classes", "reward"),
    [
        (["bought", "declined"], "Bought ", ["declined", "bought"], [1, 0]),
        (["Y", "n"], None, ["n", "Y"], [1, 0]),
        (["yes", "no"], "no", ["yes", "no"], [0, 1]),
        ([2, 1], 1, [2, 1], [0, 1]),
        ([0, 9.5], None, [0, 9.5], [0, 9.5]),
        (["yes", "YES"], None, ["yes"], [1, 1]),
    ],
)
def test_success_never_comes_from_sort_order(outcome, success, classes, reward):
    log = cst.Log([0, 1], [0, 1], outcome, success=success)
    assert (log.classes.tolist(), log.reward.tolist()) == (classes, reward)


def test_payoffs():
    arguments = [0, 1, 2], [5, 10, 10], ["yes", "no", "yes"]
    assert cst.Log(*arguments, payoff="revenue").reward.tolist() == [5, 0, 10]
    log = pickle.loads(pickle.dumps(cst.Log(*arguments, payoff=lambda price, sold: (price - 2) * sold - 1)))
    assert log.reward.tolist() == [2, -1, 7]
    named = [0, 1, 2], [0, 0, 1], ["low", "mid", "top"]
    assert cst.Log(*named, payoff=lambda _, grade: grade == "mid").reward.tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="payoff function"):
        _ = cst.Log(*named).reward


def test_frames_are_coded_by_name_with_text_gaps_and_dates():
    frame = pd.DataFrame(
        {"tier": ["A", " a", "b"], "income": [1.0, np.nan, 5.0], "day": pd.to_datetime(["1970-01-02"] * 3)}
    )
    log = cst.Log(frame, [0, 1, 0], [0, 1, 1])
    np.testing.assert_array_equal(log.features[:, :5], [[1, 0, 1, 0, 1], [1, 0, 3, 1, 1], [0, 1, 5, 0, 1]])
    np.testing.assert_array_equal(log.encoder(frame.iloc[:, ::-1].assign(extra=1)), log.features)
    np.testing.assert_array_equal(log.encoder(frame.assign(tier="new"))[:, :2], 0)
    with pytest.raises(ValueError, match="lacks the columns 'income'"):
        log.encoder(frame.drop(columns="income"))
    with pytest.raises(ValueError, match="'income' is not a number"):
        log.encoder(frame.assign(income="high"))


def test_a_log_keeps_its_own_copy():
    context, frame = np.zeros((2, 1)), pd.DataFrame({"x": [0.0, 0.0]})
    logs = [cst.Log(c, [0, 1], [0, 1]) for c in (context, frame)]
    context[0], frame.loc[0, "x"] = 9, 9
    assert not any(np.asarray(log.context).any() for log in logs)


def test_a_continuous_action_is_told_to_be_binned():
    with pytest.raises(ValueError, match="Bin a continuous action"):
        cst.Log(np.zeros(2000), np.linspace(1, 2, 2000), np.zeros(2000))


@pytest.mark.parametrize(
    ("action", "loss", "message"),
    [([[0, 2]], [1], "0 and 1"), ([1], [1], r"\(rows, labels\)"), ([[0, 1]], [np.nan], "loss is missing")],
)
def test_label_set_log_checks(action, loss, message):
    with pytest.raises(ValueError, match=message):
        cst.LabelSetLog([[0.0]], action, loss, [0.5])
