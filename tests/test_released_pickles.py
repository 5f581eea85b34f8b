"""What version 0.1.0 pickled still works. `cases/make_released.py` wrote the objects, and the numbers they gave."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone

from cst_lib.analysis import figures

SAVED = pickle.loads(lzma.decompress((Path(__file__).parent / "cases" / "released.pkl.xz").read_bytes()))
pytestmark = pytest.mark.filterwarnings("ignore::cst_lib.LogWarning")


def released_log(name):
    return pickle.loads(SAVED["logs"][name][0])


def predictions(model, log):
    return (model.policy if hasattr(model, "policy") else model.predict_proba)(log.context)


@pytest.mark.parametrize("name", SAVED["logs"])
def test_logs(name):
    log, (_, features, numbers) = released_log(name), SAVED["logs"][name]
    assert log.encoder(log.context).tolist() == log.features.tolist() == features
    part = pickle.loads(pickle.dumps(log))[5:9]
    assert (part.loss if name == "LabelSetLog" else part.reward).tolist() == numbers[5:9]
    assert "4 rows" in repr(part)


@pytest.mark.parametrize("name", SAVED["learners"])
def test_learners(name):
    unfitted, fitted, source, expected, recommended = SAVED["learners"][name]
    unfitted, fitted, log = pickle.loads(unfitted), pickle.loads(fitted), released_log(source)
    np.testing.assert_allclose(predictions(fitted, log), expected, atol=1e-5)
    assert fitted.recommend(log.context).tolist() == recommended
    assert repr(unfitted) == repr(fitted) == repr(clone(fitted))
    for model in [fitted] if "SuperLearner" in name else (unfitted, clone(fitted), fitted):  # the stack is slow
        np.testing.assert_allclose(predictions(model.fit(log), log), expected, atol=0.01)


def test_a_networks_checkpoints():
    model = pickle.loads(SAVED["learners"]["DirectMethod"][1])
    [(epoch, proba)] = model.staged_predict_proba(released_log("read_log").context)
    assert (epoch, proba.shape) == (2, (90, 3, 2))


@pytest.mark.parametrize("source", SAVED["analyses"])
def test_analyses(source):
    result, value, scored = SAVED["analyses"][source]
    result = pickle.loads(pickle.dumps(pickle.loads(result)))
    np.testing.assert_equal(vars(result.value), value)
    assert "lift_over_logged" in repr(result)
    rows = pd.DataFrame(SAVED["table"]) if source == "read_log" else released_log(source).context
    pd.testing.assert_frame_equal(result.score(rows), pd.DataFrame(scored), atol=1e-4)
    for draw in (figures.response_curves, figures.overlap, figures.calibration):
        draw(figure := Figure(layout="constrained"), result._fit)
        assert figure.axes[0].has_data()
