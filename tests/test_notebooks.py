"""The committed notebooks are executed and current, nbval can fail, and a chapter really reruns."""

import os
import shutil
import subprocess
import sys

import jupytext
import nbformat
import pandas as pd
import pytest
import yaml

from cst_lib.publishing import site
from cst_lib.publishing.notebooks import execute
from cst_lib.sources import ROOT

SOURCES = sorted((ROOT / "notebooks").glob("*.py"))


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_notebook_is_executed_and_in_step_with_its_source(source):
    def essence(cell):
        caption = cell.metadata.get("mystnb", {}).get("figure")
        return cell.cell_type, cell.source, cell.metadata.get("tags", []), caption

    notebook = nbformat.read(source.with_suffix(".ipynb"), as_version=4)
    assert [essence(cell) for cell in notebook.cells] == [essence(cell) for cell in jupytext.read(source).cells]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for cell in code:
        if any("image/png" in output.get("data", {}) for output in cell.outputs):
            assert cell.metadata["mystnb"]["figure"]["caption"]
    assert str(ROOT) not in nbformat.writes(notebook)


def test_every_chapter_is_in_the_book():
    parts = yaml.safe_load((ROOT / "_toc.yml").read_text())["parts"]
    listed = {chapter["file"] for part in parts for chapter in part["chapters"]}
    assert {f"notebooks/{source.stem}" for source in SOURCES} <= listed


@pytest.fixture
def copy(tmp_path):
    """The library and two chapters, without any stored result."""
    shutil.copytree(ROOT / "cst_lib", tmp_path / "cst_lib")
    shutil.copytree(ROOT / "book" / "published", tmp_path / "book" / "published")
    for name in ("notebooks/self_training.ipynb", "notebooks/first_results.ipynb", "tests/nbval.cfg", "conftest.py"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def nbval(folder, **variables):
    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", "nbval.cfg", "-x"]
    command = [sys.executable, "-m", "pytest", *options, "self_training.ipynb"]
    environment = os.environ | {"PYTHONPATH": str(folder)} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_nbval_passes_on_other_threads_and_instructions(copy):
    done = nbval(copy, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive", ATEN_CPU_CAPABILITY="default")
    assert done.returncode == 0, done.stdout


def test_nbval_fails_when_a_constant_in_the_loss_changes(copy):
    path = copy / "cst_lib" / "learners" / "imputation.py"
    original = "weight = batch.share[:, None] / self.actions"
    assert original in path.read_text()
    path.write_text(path.read_text().replace(original, original + " * 1.02"))
    done = nbval(copy)
    assert done.returncode == 1 and "Cell outputs differ" in done.stdout


def test_the_results_chapter_retrains_and_reads_no_stored_row(copy, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(copy))
    monkeypatch.setenv("CST_DATA", str(copy))
    monkeypatch.setenv("CST_CACHE", str(copy))
    monkeypatch.chdir(copy)
    source, target = ROOT / "notebooks" / "first_results.py", copy / "run.ipynb"
    with pytest.raises(ValueError, match="no stored rows"):  # so there is nothing that it could read
        execute(source, target)
    execute(source, target, {"recompute": True, "profile": "quick", "out": str(copy / "rows")})
    rows, text = pd.read_csv(copy / "rows" / "cst-synthetic.csv"), target.read_text(encoding="utf-8")
    trained = rows.query("dataset == 'D1' and method == 'CST-RI' and metric == 'soft_margin'")["value"]
    assert f"{trained.mean():.3f} ± {trained.sem():.3f}" in text
    assert "recomputed in the quick profile" in text and "stored rows of" not in text


def test_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="no parameter 'recompte'.*'recompute'"):
        execute(ROOT / "notebooks" / "first_results.py", tmp_path / "run.ipynb", {"recompte": True})


def test_the_build_leaves_other_peoples_folders_alone(tmp_path):
    (tmp_path / "source").mkdir()
    with pytest.raises(ValueError, match="did not make"):
        site.build(tmp_path)


def test_the_environment_gives_the_address_and_the_quick_profile_is_announced(tmp_path, monkeypatch):
    for name in ("CST_REPOSITORY", "GITHUB_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)
    assert site.repository() is None
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example")
    monkeypatch.setenv("GITHUB_REPOSITORY", "owner/book")
    source = site.stage(tmp_path)
    site.configure(source, "quick", site.repository())
    config = yaml.safe_load((source / "_config.yml").read_text())
    assert config["repository"]["url"] == "https://git.example/owner/book"
    assert "quick profile" in config["html"]["announcement"]
    first = nbformat.read(source / "notebooks" / "poem.ipynb", as_version=4).cells[0]
    assert "git+https://git.example/owner/book" in first.source
