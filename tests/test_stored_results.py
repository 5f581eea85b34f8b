"""The stored results belong to today's experiments, and today's library still gives them."""

import pytest
from helpers import need_data

from cst_lib.experiments.catalogue import EXPERIMENTS
from cst_lib.experiments.store import Store, as_frame
from cst_lib.experiments.task import Task
from cst_lib.presenting.chapter import published
from cst_lib.presenting.tables import mean, printed
from cst_lib.sources import STORED_RESULTS


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_planned_task_is_stored_under_its_current_settings(name):
    store = Store(STORED_RESULTS, name)
    assert {task.fingerprint("cpu") for task in EXPERIMENTS[name].plan("paper")} <= store.finished()
    assert not store.rows.duplicated(["dataset", "method", "seed", "metric", "step"]).any()


@pytest.mark.parametrize(
    ("experiment", "name", "metrics", "tolerance"),
    [
        ("cst-synthetic", "D2: CST-RI", ["hamming", "soft_margin"], 0.01),
        ("cst-synthetic", "D4: references", ["hamming", "soft_margin", "reward"], 1e-6),
        ("cst-multilabel", "yeast: UDM", ["hamming"], 0.01),
        ("poem-multilabel", "scene: baselines, seed 3", ["best_guess"], 0.02),
        ("poem-replays", "yeast: 4 replays, seed 1", ["hamming"], 0.05),
        ("super-learner", "D5: SuperLearner", ["hamming", "soft_margin"], 0.01),
    ],
)
def test_stored_rows_retrain_to_their_values(experiment, name, metrics, tolerance):
    [task] = [task for task in EXPERIMENTS[experiment].plan("paper") if task.name == name]
    need_data(task.dataset)
    stored = Store(STORED_RESULTS, experiment).rows
    stored = stored[stored["task"] == task.fingerprint("cpu")]
    if "seeds" in task.arguments:
        task = Task(task.dataset, name, task.function, **task.arguments | {"seeds": [1]})
    both = as_frame(task("cpu")).merge(stored, on=["dataset", "method", "seed", "metric", "step"])
    both = both[both["metric"].isin(metrics)]
    assert set(both["metric"]) == set(metrics)
    assert both["value_x"].tolist() == pytest.approx(both["value_y"].tolist(), abs=tolerance)


@pytest.mark.parametrize("dataset", ["D1", "D2", "D3", "D4", "D5"])
@pytest.mark.parametrize(("metric", "tolerance"), [("hamming", 0.03), ("soft_margin", 0.06)])
def test_cst_reproduces_the_printed_pricing_cells(dataset, metric, tolerance):
    ours = mean(Store(STORED_RESULTS, "cst-synthetic").rows, metric, "CST-RI", dataset)
    assert ours == pytest.approx(printed(published("cst"), metric, "CST-RI", dataset)[0], abs=tolerance)
