"""A table with labels gives the same answer as the array in the right order, or is refused."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cst_lib as cst

pytestmark = pytest.mark.filterwarnings("ignore::cst_lib.LogWarning")

ROWS, NAMES = 300, ["low", "mid", "high"]
RNG = np.random.default_rng(0)
BEST, TAKEN, SHUFFLE = RNG.integers(3, size=ROWS), RNG.integers(3, size=ROWS), RNG.permutation(ROWS)
TRUTH = np.eye(3)[BEST]  # each row's best action always succeeds, and the others never do
DAYS = pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-15"])


def log_of(actions=NAMES, index=None):
    context = pd.DataFrame({"best": BEST}, index)
    return cst.Log(context, np.asarray(actions)[TAKEN], 1 * (TAKEN == BEST), np.full(ROWS, 1 / 3))


def table(columns=NAMES, index=None):
    return pd.DataFrame(TRUTH, index, columns)


def is_best(log, policy):
    return cst.estimate(log, policy, "snips").value == pytest.approx(1)


@pytest.mark.parametrize(
    ("actions", "columns"),
    [
        (NAMES, NAMES),
        (NAMES, [" Low", "MID ", "High"]),
        (NAMES, pd.CategoricalIndex(NAMES)),
        (["a", "A", "b"], ["a", "A", "B"]),
        ([9.99, 14.99, 20.0], ["9.99", "14.990", "20"]),
        ([5, 10, 1000], ["$5", "$10.00", "$1,000"]),
        (np.float32([9.99, 14.99, 19.99]), [9.99, 14.99, 19.99]),
        (np.float32([9.99, 14.99, 19.99]), ["9.99", "14.99", "19.99"]),
        ([0.1, 0.2, 0.1 + 0.2], np.float32([0.1, 0.2, 0.3])),
        (["5", "10", "20"], [5.0, 10.0, 20.0]),
        ([0, 1, 2], [0, 1, 2]),
        ([1, 2, 3], [1, 2, 3]),
        ([1, 2, 3], ["01", "02", "03"]),
        (DAYS, ["2024-01-31", "2024-02-01", "2024-03-15"]),
        (DAYS, ["31/01/2024", "01/02/2024", "15/03/2024"]),
        (DAYS.strftime("%d %b %Y"), DAYS),
        ([datetime.date(*day.timetuple()[:3]) for day in DAYS], DAYS),
    ],
)
def test_columns_are_matched_however_they_are_spelt(actions, columns):
    log, policy = log_of(actions), table(columns).iloc[:, [2, 0, 1]]
    assert is_best(log, policy)
    assert is_best(log, pa.table({str(name): values for name, values in policy.items()}))
    assert cst.estimate(log, policy, "dm", predicted=policy.iloc[:, ::-1]).value == 1


@pytest.mark.parametrize(
    ("actions", "columns", "message"),
    [
        (NAMES, ["low", "medium", "high"], "Unknown: 'medium'. Missing or ambiguous: 'mid'"),
        (NAMES, ["p_low", "p_mid", "p_high"], "Unknown: 'p_low'"),
        (NAMES, ["low", "low", "high"], "Repeated: 'low'"),
        (NAMES, ["Low", "LOW", "high"], "ambiguous: 'low', 'mid'"),
        (NAMES, [2, 0, 1], "Unknown: 2, 0, 1"),
        (NAMES, pd.MultiIndex.from_product([["p"], NAMES]), "Unknown"),
        (["a", "A", "b"], ["a", "c", "b"], "Unknown: 'c'"),
        ([1, 2, 3], [2, 1, 0], "Unknown: 0"),
        ([0, 1, 2], ["p_1", "p_0", "p_2"], "Unknown: 'p_1'"),
        ([1, 2, 3], ["1 kg", "2 kg", "3 kg"], "Unknown"),
        ([9.99, 14.99, 19.99], [10, 15, 20], "Unknown"),
        ([2**24, 2**24 + 2, 5], [2**24 + 1, 2**24 + 2, 5], "Unknown"),
    ],
)
def test_columns_that_do_not_match_are_named(actions, columns, message):
    with pytest.raises(ValueError, match=rf"columns of policy.*{message}.*\.to_numpy\(\)"):
        cst.estimate(log_of(actions), table(columns), "snips")


def test_a_missing_or_extra_column_is_named():
    for policy, message in ((table().iloc[:, :2], "ambiguous: 'high'"), (table().assign(top=0), "Unknown: 'top'")):
        with pytest.raises(ValueError, match=message):
            cst.estimate(log_of(), policy, "snips")


@pytest.mark.parametrize("actions", [["a", "b", "c"], [1, 2, 3], [-1, 0, 1], [0, 1, 2]])
@pytest.mark.parametrize("columns", [None, ["column_0", "column_1", "column_2"]])
def test_default_columns_are_positions(actions, columns):
    assert is_best(log_of(actions), table(columns))


def test_default_columns_that_could_be_actions_in_another_order_are_refused():
    log = cst.Log(np.zeros(11), np.arange(11).astype(str), np.arange(11) % 2, np.full(11, 1 / 11))
    with pytest.raises(ValueError, match="could be positions or the labels '0', '1', '10'"):
        cst.estimate(log, pd.DataFrame(np.eye(11)), "ips")


INDEXES = {
    "default": pd.RangeIndex(ROWS),
    "shuffled": pd.Index(SHUFFLE),
    "filtered": pd.Index(2 * SHUFFLE),
    "names": pd.Index([f"c{i}" for i in SHUFFLE]),
    "dates": pd.date_range("2024-01-01", periods=ROWS),
    "pairs": pd.MultiIndex.from_arrays([SHUFFLE // 2, SHUFFLE % 2]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_rows_are_matched_by_the_index(index):
    log, policy = log_of(index=index), table(index=index)
    assert is_best(log, policy) and is_best(log, policy.sort_values("low"))
    assert is_best(log[SHUFFLE[:200]], policy.iloc[np.sort(SHUFFLE[:200])])
    with pytest.raises(ValueError, match="rows of policy.*Unknown"):
        cst.estimate(log[:200], policy[1:201], "snips")


def test_a_default_index_is_positional_unless_the_log_was_shuffled():
    for index in (INDEXES["filtered"], INDEXES["names"], np.arange(ROWS) % 200):
        assert is_best(log_of(index=index), table())
    for log in (log_of(index=SHUFFLE), log_of()[SHUFFLE], log_of()[TAKEN * 7]):
        with pytest.raises(ValueError, match="rows of policy are 0, 1, 2"):
            cst.estimate(log, table(), "snips")
    assert is_best(log_of(index=SHUFFLE), pa.table(table()))


def test_an_index_with_repeats_must_be_the_logs_own():
    index = SHUFFLE // 2
    assert is_best(log_of(index=index), table(index=index))
    with pytest.raises(ValueError, match="Repeated"):
        cst.estimate(log_of(index=index), table(index=index).sort_values("low"), "snips")


def test_a_context_without_an_index():
    parts = np.array(NAMES)[TAKEN], TAKEN == BEST, np.full(ROWS, 1 / 3)
    labelled = pickle.loads(pickle.dumps(cst.Log(BEST, pd.Series(parts[0], SHUFFLE), *parts[1:])))
    assert is_best(labelled[:200], table(index=SHUFFLE)[:200].sort_values("low"))
    assert is_best(cst.Log(BEST, *parts), table(index=INDEXES["names"]))
    with pytest.raises(ValueError, match="shuffled, and the context has no index"):
        cst.estimate(cst.Log(BEST, *parts), table().sort_values("low"), "snips")


def test_a_log_from_read_log(tmp_path):
    frame = pd.DataFrame({"x": BEST, "offer": np.array(NAMES)[TAKEN], "sold": 1.0 * (TAKEN == BEST), "p": 1 / 3})
    frame.loc[:9, "sold"] = np.nan
    frame.to_csv(tmp_path / "log.csv", index=False)
    for source in (frame, tmp_path / "log.csv"):
        log = cst.read_log(source, "offer", "sold", propensity="p", drop_incomplete=True)
        assert is_best(log, table()[10:].sort_values("low"))


def test_the_parts_of_a_log_must_have_the_same_rows():
    action, outcome = pd.Series(TAKEN, INDEXES["filtered"]), pd.Series(BEST, INDEXES["filtered"])
    with pytest.raises(ValueError, match="outcome and action have the same index in different orders"):
        cst.Log(table(), action, outcome.sort_index())
    with pytest.raises(ValueError, match="outcome has rows that action lacks"):
        cst.Log(BEST[1:], action[1:], outcome[:-1])


def set_log(columns=NAMES):
    sets = np.random.default_rng(1).integers(2, size=(ROWS, 3))
    action = sets if columns is None else pd.DataFrame(sets, columns=columns)
    return cst.LabelSetLog(table().assign(row=SHUFFLE), action, (sets != TRUTH).sum(axis=1), np.full(ROWS, 1 / 8))


def test_label_sets():
    log, policy = set_log(), table(["Low", "Mid", "High"]).iloc[SHUFFLE, ::-1]

    def predicted(sets):
        return pd.Series((sets != TRUTH).sum(axis=1)).iloc[SHUFFLE]

    assert cst.estimate(log[:], policy, "snips").value == 0
    assert cst.estimate(log, np.full((ROWS, 3), 0.5), "dr", predicted).value == pytest.approx(1.5)
    half, group = np.full((ROWS, 3), 0.5), pd.Series(np.arange(ROWS) // 3)
    assert cst.estimate(log, half, "ips", group=group[SHUFFLE]) == cst.estimate(log, half, "ips", group=group)
    with pytest.raises(ValueError, match="Unknown: 'top'"):
        cst.estimate(log, table(["low", "mid", "top"]), "snips")
    for positional in (table(), table(None).iloc[:, ::-1]):
        assert cst.estimate(set_log(None), positional, "snips").value == 0


def problem_of(index=None):
    log, messy = log_of(index=index), table(["Low", "Mid", "High"], index).sort_values("Low").iloc[:, ::-1]
    return cst.Problem(log, log.context, messy, messy, messy, messy)


def test_a_problems_tables():
    problem = problem_of(INDEXES["filtered"])
    for name in ("test_outcome", "test_probability", "logging_policy", "test_logging_policy"):
        np.testing.assert_array_equal(getattr(problem, name), TRUTH[:, [2, 0, 1]])
        with pytest.raises(ValueError, match=f"columns of {name}.*'medium'"):
            cst.Problem(problem.log, BEST, **{"test_outcome": TRUTH, name: table(["low", "medium", "high"])})


def test_test_outcomes_name_the_labels_if_the_log_does_not():
    log = set_log(None)
    assert cst.score(cst.Problem(log, log.context, table()), table().iloc[:, ::-1])["hamming"] == 0
    assert log.labels is None


class Knows:
    """Answers truly, with a table that is in the context's order, or is sorted and labelled."""

    def __init__(self, labelled):
        self.labelled = labelled

    def fit(self, log):
        return self

    def answer(self, context):
        truth = pd.DataFrame(np.eye(3)[context["best"]], columns=["LOW", "MID", "HIGH"])
        return truth.set_axis(context.index).sort_values("LOW") if self.labelled else truth


class Policy(Knows):
    policy = Knows.answer


class Payoffs(Knows):
    predict_payoff = Knows.answer


class Recommends(Knows):
    def recommend(self, context):
        return self.answer(context).idxmax(axis=1)


@pytest.mark.parametrize("labelled", [False, True])
def test_what_a_method_returns_to_compare(labelled):
    models = {"policy": Policy(labelled), "recommend": Recommends(labelled)}
    models["function"] = lambda problem: Knows(True).answer(problem.test_context)
    rows = cst.compare(models, {"shop": lambda seed: problem_of(SHUFFLE)}, [0])
    assert rows.query("metric == 'reward'")["value"].tolist() == [ROWS] * 3
    with pytest.raises(ValueError, match="Unknown: 'p_low'"):
        cst.score(problem_of(), table().add_prefix("p_"))


@pytest.mark.parametrize("labelled", [False, True])
def test_analyze_and_evaluate(labelled):
    result = cst.analyze(log_of(index=SHUFFLE), Payoffs(labelled), random_state=0)
    best = pd.Series(np.array(NAMES)[BEST], SHUFFLE)
    assert result.recommendations.tolist() == best.tolist()
    assert result.evaluate(best.str.upper().sort_values()).value == pytest.approx(1)
    with pytest.raises(ValueError, match="rows of actions"):
        result.evaluate(best.set_axis(SHUFFLE + 1))


def test_recommendations_can_be_evaluated_when_only_the_actions_had_an_index():
    log = cst.Log(TRUTH, pd.Series(np.float32([0.1, 0.2, 0.3])[TAKEN], SHUFFLE), TAKEN == BEST)
    result = cst.analyze(log, random_state=0)
    assert result.evaluate(result.recommendations).value == result.value.value
    assert result.evaluate(0.1).value == result.actions["value"].iloc[0]


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table])
def test_labelled_data(form):
    context = pd.DataFrame({"best": BEST, "other": TAKEN})
    messy = [form(frame.rename(columns=str.upper).iloc[:, ::-1]) for frame in (context, table())]
    data = cst.Labelled(form(context), form(table()), *messy)
    problem = cst.make_problem(data, feedback="set")
    np.testing.assert_array_equal(problem.test_context, context)
    np.testing.assert_array_equal(problem.test_outcome, TRUTH)
    assert cst.score(problem, messy[1])["hamming"] == 0
    with pytest.raises(ValueError, match="columns of test_labels.*'top'"):
        cst.make_problem(data._replace(test_labels=form(table(["low", "mid", "top"]))))


def test_test_classes_are_matched_to_the_training_classes():
    problem = cst.make_problem(cst.Labelled(TRUTH, np.array(list("abc"))[BEST], TRUTH, np.array(list("ABC"))[BEST]))
    np.testing.assert_array_equal(problem.test_outcome, TRUTH)


def test_a_shuffled_part_of_a_table_is_refused_where_the_log_has_no_index():
    rng = np.random.default_rng(0)
    log = cst.Log(rng.normal(size=(60, 1)), ["a", "b"] * 30, rng.integers(2, size=60), [0.5] * 60)
    policy = pd.DataFrame(rng.dirichlet([1, 1], 60), columns=["a", "b"])[20:]
    with pytest.raises(ValueError, match="shuffled"):
        cst.estimate(log[20:], policy.sample(frac=1, random_state=0), "snips")


@pytest.mark.parametrize("method", ["predict_proba", "policy"])
def test_a_models_actions_label_its_arrays(method):
    context, order = BEST[:, None], np.argsort(NAMES)
    log = cst.Log(context, np.take(NAMES, TAKEN), 1 * (TAKEN == BEST))
    problem = cst.Problem(log, context, TRUTH[:, order])
    given = np.stack([1 - TRUTH, TRUTH], axis=2) if method == "predict_proba" else TRUTH
    model = type("Mine", (), {"actions_": NAMES, method: lambda self, context: given})()
    assert cst.score(problem, model)["reward"] == ROWS
    model.actions_ = ["low", "medium", "high"]
    with pytest.raises(ValueError, match="medium"):
        cst.score(problem, model)
