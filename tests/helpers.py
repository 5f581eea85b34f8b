import numpy as np
import pytest

import cst_lib as cst
from cst_lib.datasets.downloads import MissingDataError
from cst_lib.datasets.multilabel import ensure_files


def need_data(name):
    try:
        ensure_files(name)
    except MissingDataError:
        pytest.skip(f"needs the {name} files in CST_DATA")


def random_log(rows=150, features=6, actions=3, classes=2, seed=0, **more):
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(rows, features))
    action = rng.integers(actions, size=rows)
    noisy = context[:, 0] * (action - 1) + rng.normal(size=rows)
    outcome = np.digitize(noisy, np.quantile(noisy, np.linspace(0, 1, classes + 1)[1:-1]))
    return cst.Log(context, action, outcome, **more)
