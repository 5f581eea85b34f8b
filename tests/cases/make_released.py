"""Writes released.pkl.xz. Run it with version 0.1.0 of cst_lib first on PYTHONPATH, never with a later one."""

import lzma
import pickle
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import cst_lib as cst
from cst_lib.datasets.offers import offers

warnings.simplefilter("ignore", cst.LogWarning)
rng = np.random.default_rng(0)
context, action = rng.normal(size=(60, 3)), rng.integers(3, size=60)
bits = rng.integers(2, size=(60, 2))
table = offers(90, 0)[0]
logs = {
    "Log": cst.Log(context, action, 1 * (context[:, 0] * (action - 1) > rng.normal(size=60)), np.full(60, 1 / 3)),
    "amounts": cst.Log(context, action, rng.lognormal(action)),
    "LabelSetLog": cst.LabelSetLog(context, bits, (bits != (context[:, :2] > 0)).sum(axis=1), np.full(60, 0.25)),
    "read_log": cst.read_log(table, "price", "bought", "revenue"),
}
assert hasattr(logs["Log"], "_features"), "this is not version 0.1.0"

short = cst.Training(epochs=3, hidden=(4,), checkpoints=(2,), device="cpu")
learners = {
    "DirectMethod": (cst.DirectMethod(training=short), "read_log"),
    "UniformDM": (cst.UniformDM(training=short), "Log"),
    "HSIC": (cst.HSIC(folds=2, training=short), "Log"),
    "BanditNet": (cst.BanditNet(folds=2, training=short), "Log"),
    "CST": (cst.CST("argmax", consistency=0.1, max_rounds=2, training=short), "Log"),
    "CST, teacher": (cst.CST(teacher=cst.SuperLearner(), max_rounds=1, training=short), "Log"),
    "CST, estimator": (cst.CST(estimator=LogisticRegression(), max_rounds=2), "Log"),
    "SuperLearner": (cst.SuperLearner(), "read_log"),
    "SuperLearner, amounts": (cst.SuperLearner(), "amounts"),
    "POEM": (cst.POEM(max_iter=5, device="cpu"), "read_log"),
    "POEM, label sets": (cst.POEM("adagrad", max_iter=5, device="cpu"), "LabelSetLog"),
}
saved = {"table": table.to_dict("list"), "logs": {}, "learners": {}, "analyses": {}}
for name, log in logs.items():
    numbers = log.loss if name == "LabelSetLog" else log.reward
    saved["logs"][name] = pickle.dumps(log), log._features.tolist(), numbers.tolist()
for name, (unfitted, source) in learners.items():
    unfitted.set_params(random_state=0)
    model = clone(unfitted).fit(logs[source])
    predict = model.policy if hasattr(model, "policy") else model.predict_proba
    numbers = predict(logs[source].context).tolist(), model.recommend(logs[source].context).tolist()
    saved["learners"][name] = pickle.dumps(unfitted), pickle.dumps(model), source, *numbers
for source in ("read_log", "amounts"):
    result = cst.analyze(logs[source], random_state=0)
    scored = result.score(logs[source].context).to_dict("list")
    saved["analyses"][source] = pickle.dumps(result), vars(result.value), scored
Path(__file__).with_name("released.pkl.xz").write_bytes(lzma.compress(pickle.dumps(saved)))
