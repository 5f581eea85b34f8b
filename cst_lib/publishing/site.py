"""Build the book in a copy of its sources, so that a parameterised run never touches the originals."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import joblib
import nbformat
import yaml
from tqdm import tqdm

from cst_lib.engine.training import resolve_device
from cst_lib.publishing.notebooks import execute, first_png, parameter_names
from cst_lib.sources import IS_CHECKOUT, ROOT

LAUNCH_BRANCH = "launch"  # where the workflow puts the notebooks that have an install cell
MARKER = ".cst-book"
QUICK_BANNER = "These pages show the quick profile: a smoke test. Its numbers do not support the text."


def build(out: Path | None, recompute: bool = False, profile: str | None = None, device: str | None = None) -> Path:
    """Return the front page."""
    if device:
        resolve_device(device)
    folder = (out or Path("_build")).resolve()
    source = stage(folder)
    parameters: dict[str, Any] = {name: value for name, value in (("profile", profile), ("device", device)) if value}
    unfinished = folder / "recomputing" / (profile or "paper")
    if recompute or profile == "quick":
        # The chapters share one folder, so each sweep runs once, and an interrupted build resumes.
        parameters |= {"recompute": True, "out": str(unfinished)}
    execute_all(source / "notebooks", parameters)
    if IS_CHECKOUT and out is None and not parameters:
        for notebook in (source / "notebooks").glob("*.ipynb"):
            shutil.copyfile(notebook, ROOT / "notebooks" / notebook.name)
        (ROOT / "book" / "_static" / "headline.png").write_bytes(first_png(source / "notebooks" / "scorecard.ipynb"))
    configure(source, profile, repository())
    render(source, folder)
    if "out" in parameters and unfinished.exists():
        shutil.copytree(unfinished, folder / "recomputed" / unfinished.name, dirs_exist_ok=True)
        shutil.rmtree(unfinished)
    return folder / "html" / "index.html"


def stage(folder: Path) -> Path:
    source = folder / "source"
    if not (folder / MARKER).exists() and (source.exists() or (folder / "html").exists()):
        raise ValueError(f"{folder} has a source or html folder that `cst book` did not make. Choose another --out.")
    if any(folder.is_relative_to(ROOT / part) for part in ("book", "notebooks")):
        raise ValueError(f"{folder} is inside the book's sources. Choose another --out.")
    shutil.rmtree(source, ignore_errors=True)
    for part in ("book", "notebooks"):
        shutil.copytree(ROOT / part, source / part, ignore=shutil.ignore_patterns("results", "__pycache__", ".*"))
    for name in ("_config.yml", "_toc.yml"):
        shutil.copyfile(ROOT / name, source / name)
    (folder / MARKER).touch()
    return source


def execute_all(folder: Path, parameters: dict[str, Any]) -> None:
    chapters = sorted(folder.glob("*.py"))
    calls = []
    for chapter in chapters:
        taken = {name: value for name, value in parameters.items() if name in parameter_names(chapter)}
        calls.append(joblib.delayed(execute)(chapter, chapter.with_suffix(".ipynb"), taken))
    # A sweep uses every core itself, and some sweeps measure time.
    jobs = 1 if parameters.get("recompute") else min(joblib.cpu_count(), 4)
    finished = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls)
    for _ in tqdm(finished, "Executing chapters", len(chapters)):
        pass


def repository() -> str | None:
    """The book's public address, which only its environment can know."""
    server, name = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_REPOSITORY")
    address = os.environ.get("CST_REPOSITORY") or (f"{server}/{name}" if server and name else None)
    return address and address.rstrip("/").removesuffix(".git")


def configure(source: Path, profile: str | None, address: str | None) -> None:
    config = yaml.safe_load((source / "_config.yml").read_text(encoding="utf-8"))
    if profile == "quick":
        config["html"]["announcement"] = QUICK_BANNER
    if address:
        config["repository"] = {"url": address, "branch": LAUNCH_BRANCH}
        config["html"]["use_repository_button"] = True
        config["launch_buttons"] = {
            "colab_url": "https://colab.research.google.com",
            "binderhub_url": "https://mybinder.org",
            "notebook_interface": "jupyterlab",
        }
        install = (
            "import importlib.util\n\n"
            'if importlib.util.find_spec("cst_lib") is None:\n'
            f'    %pip install --quiet "cst-lib[book] @ git+{address}"'
        )
        for path in (source / "notebooks").glob("*.ipynb"):
            notebook = nbformat.read(path, as_version=4)
            notebook.cells.insert(
                0, nbformat.v4.new_code_cell(install, id="install", metadata={"tags": ["remove-cell"]})
            )
            nbformat.write(notebook, path)
    (source / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")


def render(source: Path, folder: Path) -> None:
    jupyter_book = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
    done = subprocess.run(
        [*jupyter_book, "build", str(source), "-W", "-n", "--keep-going", "-q"], stdout=subprocess.PIPE
    )
    if done.returncode:
        raise ValueError("Sphinx found the faults above. Any earlier pages are unchanged.")
    shutil.rmtree(folder / "html", ignore_errors=True)
    (source / "_build" / "html").rename(folder / "html")
