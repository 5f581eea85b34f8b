"""Numbers and dates that are held as text give the same log as the values themselves, or are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cst_lib as cst

NUMBERS = [1234.5, 2.25, np.nan, -7.0, 40.0, 0.5]
DAYS = pd.to_datetime(["2024-01-31", "2024-02-01", None, "2024-03-15", "2023-12-25", "2024-07-04"])
ACTION, OUTCOME = [0, 1] * 3, [0, 0, 1] * 2


def log_of(values, name="x"):
    return cst.Log(pd.DataFrame({name: values}), ACTION, OUTCOME)


def new(log, values):
    return log.encoder(pd.DataFrame({"x": values}))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        *(([1234.5, 2.25, gap, -7, 40, 0.5], NUMBERS) for gap in ("?", "n/a", " NULL ", "-", "", "nan")),
        (["1234.5", " 2.25", None, "-7", "4e1", ".5"], NUMBERS),
        (pd.array(["1234.5", "2.25", None, "-7", "40", "0.5"], dtype="string"), NUMBERS),
        (["$1,234.50", "$2.25", "?", "($7.00)", "$40", "$0.50"], NUMBERS),
        (["1.234,5", "2,25", "?", "-7", "40", "0,5"], NUMBERS),
        (list("123456"), [1, 2, 3, 4, 5, 6]),
        *((DAYS.strftime(form).fillna("n/a"), DAYS) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y")),
        ([*DAYS[:2], "?", *DAYS[3:]], DAYS),
    ],
)
def test_text_gives_the_features_of_its_values(text, values):
    log, clean = log_of(text), log_of(values)
    np.testing.assert_array_equal(log.features, clean.features)
    np.testing.assert_array_equal(new(log, values), clean.features)
    for row in range(6):  # one row alone does not show its decimal mark, or whether the day is first
        np.testing.assert_array_equal(log.encoder(log[[row]].context), clean.features[[row]])


@pytest.mark.parametrize("form", [list, np.array, lambda rows: np.array(rows, dtype=object)])
def test_arrays_and_lists(form):
    rows = [["?" if np.isnan(x) else x, town] for x, town in zip(NUMBERS, "aabbcc", strict=True)]
    clean = cst.Log(pd.DataFrame({"x": NUMBERS, "town": list("aabbcc")}), ACTION, OUTCOME)
    np.testing.assert_array_equal(cst.Log(form(rows), ACTION, OUTCOME).features, clean.features)
    np.testing.assert_array_equal(clean.encoder(form(rows)), clean.features)


def test_arrow_tables_and_labelled_data():
    context = pa.table({"x": list(map(str, NUMBERS))})
    data = cst.Labelled(context, ACTION, context, ACTION).as_numbers()
    np.testing.assert_array_equal(data.test_context, log_of(NUMBERS).features)


def test_new_rows():
    log, dated = log_of(NUMBERS), log_of(DAYS)
    np.testing.assert_array_equal(new(log, ["?", "1,234.5"]), log.features[[2, 0]])
    np.testing.assert_array_equal(new(dated, ["n/a", "31 Jan 2024"]), dated.features[[2, 0]])
    shares = log_of(["5%", "10%"] * 3)
    assert new(shares, ["20%"]).tolist() == new(shares, [0.2]).tolist() == [[0.2]]
    for known, values in ((log, ["12%"]), (log, ["high"]), (shares, [20]), (dated, ["01/02/2024"]), (dated, ["soon"])):
        with pytest.raises(ValueError, match="context column 'x' is not a"):
            new(known, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([1, 2, 3, 4, 5, "six"], r"\('six'\) at row 5"),
        (["1,200", "950"] * 3, "thousands or decimals"),
        (["$5", "€5"] * 3, "mixes"),
        (["01/02/2024", "03/04/2024"] * 3, "day or the month first"),
        (["2024-01-31"] * 5 + ["2024-02-31"], "not a date"),
    ],
)
def test_what_cannot_be_read_is_refused(text, message):
    with pytest.raises(ValueError, match=f"'x'.*{message}.*astype"):
        log_of(text)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (pd.Categorical(list("123123")), "x"),
        (pd.Categorical(["2024-01-01", "2024-01-02", "2024-01-03"] * 2), "x"),
        (["01234", "09876", "55555"] * 2, "x"),
        (["94110", "10001", "55555"] * 2, "zip"),
        (["1", "2", "3+"] * 2, "x"),
        (["yes", "no", None] * 2, "x"),
    ],
)
def test_codes_stay_categories(values, name):
    assert sorted(log_of(values, name).features.sum(axis=0)) == [2, 2, 2]


@pytest.mark.filterwarnings("ignore::cst_lib.LogWarning")
def test_the_categories_of_read_log_stay_categories():
    table = pd.DataFrame({"x": pd.Categorical([1, 2, 3] * 2), "store_id": [7, 8, 9] * 2, "a": ACTION, "y": OUTCOME})
    log = cst.read_log(table, "a", "y", features=["x", "store_id"])
    for one in (log, cst.Log(log.context, log.action, log.outcome)):
        assert [coding.kind for coding in one.encoder.columns] == ["category"] * 2
    np.testing.assert_array_equal(log.encoder(log.new_rows(table)), log.features)


def test_actions_as_text():
    context = np.zeros(6)
    with pytest.raises(ValueError, match="one number in several ways: '20', '20.0'"):
        cst.Log(context, ["20", "20.0", "5"] * 2, OUTCOME)
    for action in (["5", "10", "20"], ["1", "2", "?"]):
        with pytest.warns(cst.LogWarning, match="The actions are text"):
            cst.Log(context, action * 2, OUTCOME)
    assert not cst.Log(context, pd.Categorical(["1.1", "1.10", "1.2"] * 2), OUTCOME).notes
    with pytest.raises(ValueError, match="gave the text '55'"):
        cst.Log(context, ["5", "6"] * 3, [2, 3] * 3, payoff=lambda price, units: price * units)


def test_outcomes_and_propensities_as_text():
    log = cst.Log(np.zeros(3), ["5", "6", "5"], ["2", "10", "0"], ["0.5"] * 3, payoff="revenue")
    assert (log.reward.tolist(), log.propensity.tolist()) == ([10, 60, 0], [0.5] * 3)
    with pytest.raises(ValueError, match="outcome is not a number at row 2"):
        cst.Log(np.zeros(3), [0, 1, 0], [0, 1, "?"], payoff=lambda action, outcome: outcome == 1)


@pytest.mark.parametrize("dtype", [int, np.float32, float, str])
def test_a_masked_cell_is_a_gap(dtype):
    masked = np.ma.masked_equal([4, 2, 999, 7, 40, 5], 999).astype(dtype)
    clean = log_of([4, 2, np.nan, 7, 40, 5])
    for context in (masked, masked[:, None]):
        np.testing.assert_array_equal(cst.Log(context, ACTION, OUTCOME).features, clean.features)
        np.testing.assert_array_equal(clean.encoder(context), clean.features)
    for part in ("action", "outcome", "propensity"):
        with pytest.raises(ValueError, match=f"{part} is missing at row 2"):
            cst.Log(np.zeros(6), **{"action": ACTION, "outcome": OUTCOME, part: masked})


def test_a_masked_label_or_probability_is_refused():
    masked = np.ma.array([[0, 1], [1, 0]], mask=[[0, 0], [0, 1]])
    with pytest.raises(ValueError, match="other than 0 and 1 at row 1"):
        cst.LabelSetLog([0, 1], masked, [0, 1], [0.25] * 2)
    with pytest.raises(ValueError, match="policy is not finite at rows 1"):
        cst.estimate(cst.Log([0, 1], [0, 1], [0, 1], [0.5] * 2), masked, "ips")
