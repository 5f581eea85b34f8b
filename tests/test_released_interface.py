"""What version 0.1.0 offered and stored.

Its `cst run cst-synthetic map-rows --profile quick --dataset D2` wrote cases/released_results.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from cst_lib.cli import main
from cst_lib.experiments.catalogue import EXPERIMENTS, default_parameters
from cst_lib.experiments.store import Store
from cst_lib.presenting.chapter import Sweeps
from cst_lib.sources import STORED_RESULTS

CASES = Path(__file__).parent / "cases"
KEYS = ["dataset", "method", "seed", "metric", "step"]


def test_whatever_its_chapters_import_is_there():
    names = {}
    exec((CASES / "released_imports.txt").read_text(), names)
    assert len(names) > 50


def test_its_experiments_and_parameters_are_there():
    names = (
        "cst-synthetic cst-multilabel cst-hsic cst-timing benchmark poem-multilabel poem-timing poem-replays "
        "poem-sharpness poem-shift cst-controls cst-variants super-learner calibration map-overlap map-rows "
        "map-actions analyze-coverage analyze-hillstrom"
    )
    for chapter in {EXPERIMENTS[name].chapter for name in names.split()} | {"first_results", "scorecard"}:
        assert {"profile", "recompute", "device", "out"} <= set(default_parameters(chapter))
    for name, originals in {"cst-hsic": {"tmc"}, "poem-timing": {"tmc", "lyrl"}, "poem-sharpness": {"lyrl"}}.items():
        assert originals == {task.dataset for task in EXPERIMENTS[name].plan()} & {"tmc", "lyrl"}


def test_its_chapters_get_their_rows():
    rows = Sweeps("paper", False, "cpu", None).load("cst-multilabel", ["scene"])
    expected = pd.read_csv(STORED_RESULTS / "cst-multilabel.csv").query("dataset == 'scene'").drop(columns="task")
    pd.testing.assert_frame_equal(rows, expected)


@pytest.mark.parametrize("name", ["cst-synthetic", "map-rows"])
def test_its_results_count_as_done_can_be_added_to_and_are_what_the_code_gives_today(tmp_path, name, capsys):
    def run(dataset, *more):
        arguments = ["run", name, "--profile", "quick", "--dataset", dataset, "--jobs", "1", "--out", str(tmp_path)]
        assert main([*arguments, *more]) == 0
        return Store(tmp_path, name).rows.query("dataset == 'D2'").sort_values(KEYS, ignore_index=True)

    shutil.copytree(CASES / "released_results", tmp_path, dirs_exist_ok=True)
    released = pd.read_csv(tmp_path / f"{name}.csv").sort_values(KEYS, ignore_index=True)
    pd.testing.assert_frame_equal(run("D2"), released, check_dtype=False)
    assert "every row is already in" in (said := capsys.readouterr().err) and "rows from other code" in said
    pd.testing.assert_frame_equal(run("D3"), released, check_dtype=False)
    both = run("D2", "--force").merge(released, "outer", KEYS)
    assert both["value_x"].tolist() == pytest.approx(both["value_y"].tolist(), rel=0.01)
