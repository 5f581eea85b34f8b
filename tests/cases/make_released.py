"""Pickles a release's objects with the numbers that they give. Put version 0.1.0 or 0.2.0 first on PYTHONPATH."""

import lzma
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from released_loss import squared
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import cst_lib as cst
from cst_lib.datasets.offers import offers

FILE = {"0.1.0": "released.pkl.xz", "0.2.0": "released-0.2.pkl.xz"}[cst.__version__]
FIRST = cst.__version__ == "0.1.0"
assert not Path(cst.__file__).with_name("alignment.py").exists(), "this is not a release, but later code"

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
assert hasattr(logs["Log"], "_features") == FIRST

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
analysed = ["read_log", "amounts"]
if not FIRST:
    won = logs["Log"].outcome
    text = pd.DataFrame({"visits": ["?", *rng.integers(4, size=59).astype(str)], "x": context[:, 0]})
    logs["group"] = cst.Log(context, action, won, np.full(60, 1 / 3), group=np.arange(60) // 2)
    logs["text"] = cst.Log(text, np.array(["5", "10", "20"])[action], won)
    analysed += ["group", "text"]
    learners |= {
        "NeuralModel": (cst.NeuralModel(squared, training=short), "Log"),
        "DirectMethod, text": (cst.DirectMethod(training=short), "text"),
        "NeuralModel()": (cst.NeuralModel(squared), "group"),
        "POEM(), label sets": (cst.POEM(), "LabelSetLog"),
    }
    for kind in (cst.DirectMethod, cst.UniformDM, cst.HSIC, cst.BanditNet, cst.CST, cst.POEM):
        learners[f"{kind.__name__}()"] = kind(), "group"
saved = {"table": table.to_dict("list"), "logs": {}, "learners": {}, "analyses": {}}
for name, log in logs.items():
    numbers = log.loss if name == "LabelSetLog" else log.reward
    saved["logs"][name] = pickle.dumps(log), (log._features if FIRST else log.features).tolist(), numbers.tolist()
for name, (unfitted, source) in learners.items():
    unfitted.set_params(random_state=0)
    model = clone(unfitted).fit(logs[source])
    if name.endswith("()") and name != "POEM()":  # coarse weights let the default networks compress
        for weight in model._network.weights:
            weight[:] = np.round(weight * 8) / 8 + 0.0
    predict = model.policy if hasattr(model, "policy") else model.predict_proba
    numbers = predict(logs[source].context).tolist(), model.recommend(logs[source].context).tolist()
    saved["learners"][name] = pickle.dumps(unfitted), pickle.dumps(model), source, *numbers
for source in analysed:
    result = cst.analyze(logs[source], random_state=0)
    scored = result.score(logs[source].context).to_dict("list")
    saved["analyses"][source] = pickle.dumps(result), vars(result.value), scored
    if not FIRST:
        rule = str(result.rule), result.rule.recommend(logs[source].context).tolist(), vars(result.rule.value)
        saved.setdefault("rules", {})[source] = *rule, vars(result.evaluate(result.best_single_action))
Path(__file__).with_name(FILE).write_bytes(lzma.compress(pickle.dumps(saved)))
