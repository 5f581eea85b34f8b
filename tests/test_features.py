"""Contexts in other libraries' tables, and contexts with sentinels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import cst_lib as cst
from cst_lib.features import Scaler


class OtherTable:
    """Like a Polars table, it becomes an array without its names, and a DataFrame with them."""

    def __init__(self, columns):
        self.frame = pd.DataFrame(columns)
        self.shape = self.frame.shape

    def __len__(self):
        return len(self.frame)

    def __array__(self, dtype=None, copy=None):
        return self.frame.to_numpy()

    def to_pandas(self):
        return self.frame


@pytest.mark.parametrize("table", [pa.table, pa.record_batch, OtherTable])
def test_other_tables_are_matched_by_name(table):
    columns = {"age": [20, 30, 40], "income": [1.5, 2.5, 3.5]}
    reordered = dict(reversed(columns.items()))
    for logged, new in ((table, table), (table, pd.DataFrame), (pd.DataFrame, table)):
        log = cst.Log(logged(columns), pa.array(["a", "b", "a"]), [0, 1, 1], [0.5] * 3)
        assert log.encoder(new(reordered)).tolist() == [[20, 1.5], [30, 2.5], [40, 3.5]]
    with pytest.raises(ValueError, match="lacks the columns 'income'"):
        log.encoder(table({"age": [1], "wage": [2]}))
    read = cst.read_log(table(reordered | {"offer": ["a", "b", "a"], "sold": ["no", "yes", "yes"]}), "offer", "sold")
    assert read.context.to_dict("list") == columns and read.reward.tolist() == [0, 1, 1]


def test_a_policy_in_an_arrow_table_is_matched_by_name(base):
    policy = pa.table({"1": [1] * 12, "2": [0] * 12, "0": [0] * 12})
    assert cst.estimate(cst.Log(**base), policy, "ips").value == pytest.approx(0.75)


RNG = np.random.default_rng(0)
ORDINARY = {
    "normal": RNG.normal(size=500),
    "ages": RNG.integers(18, 70, 500),
    "flags": RNG.integers(2, size=500),
    "ratings": RNG.integers(1, 6, 500),
    "spend": RNG.lognormal(3, 1, 500) * (RNG.random(500) < 0.2),
    "terms": RNG.choice([0, 1, 12, 24], 500),
}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("sentinels", [[999999], [-99999], [-999999, 999998, 999999]])
@pytest.mark.parametrize("share", [0.002, 0.2, 0.8])
def test_a_sentinel_does_not_flatten_its_column(form, sentinels, share):
    matrix, rows = np.column_stack(list(ORDINARY.values())), int(500 * share)
    clean = sparse.csr_matrix(Scaler.learn(form(matrix[rows:]))(form(matrix[rows:]))).toarray()
    at_prediction = Scaler.learn(form(matrix))(form(np.full((1, 6), float(sentinels[0]))))
    matrix[:rows] = np.resize(sentinels, rows)[:, None]
    scaled = sparse.csr_matrix(Scaler.learn(form(matrix))(form(matrix))).toarray()
    assert (scaled[rows:].std(axis=0) > clean.std(axis=0) / 10).all()
    assert np.abs(scaled).max() < 20 and abs(at_prediction).max() < 20
    assert (np.sign(sentinels[0]) * (scaled[0] - scaled[rows:]) > 0).all()  # it can still be told from the others


def test_ordinary_columns_are_only_standardised():
    matrix = np.column_stack([*ORDINARY.values(), 5000 * ORDINARY["flags"], 1e6 + ORDINARY["normal"]])
    scaler = Scaler.learn(matrix)
    np.testing.assert_array_equal(scaler(matrix), ((matrix - matrix.mean(0)) / matrix.std(0)).astype(np.float32))
    stored = sparse.csr_matrix(matrix[:, :-1])
    np.testing.assert_allclose(Scaler.learn(stored)(stored).toarray(), (matrix / abs(matrix).max(0))[:, :-1], 1e-6)


@pytest.mark.parametrize("model", [cst.CST(), cst.POEM(max_iter=30)], ids=["CST", "POEM"])
def test_learners_see_past_a_sentinel(model):
    rng = np.random.default_rng(0)
    context, action = rng.normal(size=(800, 2)), rng.integers(2, size=800)
    best = 1 * (context[:, 0] > 0)
    context[0, 0] = 999999
    model.set_params(random_state=0).fit(cst.Log(context, action, action == best, np.full(800, 0.5)))
    assert (model.recommend(context) == best).mean() > 0.9
