"""A chapter's set-up, its sweeps, and the numbers that its prose quotes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cst_lib.checks import check_choice
from cst_lib.datasets.downloads import MissingDataError
from cst_lib.datasets.multilabel import ensure_files
from cst_lib.experiments.catalogue import EXPERIMENTS
from cst_lib.experiments.runner import run
from cst_lib.experiments.store import Store
from cst_lib.experiments.task import PROFILES
from cst_lib.sources import ROOT, STORED_RESULTS


class Sweeps:
    """Gives a chapter its rows: the stored ones, or with `recompute` new ones, made in the folder `out`."""

    def __init__(self, profile: str, recompute: bool, device: str | None, out: str | None) -> None:
        check_choice("profile", profile, PROFILES)
        check_choice("recompute", recompute, [True, False])
        self.profile, self.device = profile, device
        self.recompute = recompute or profile != "paper"  # only the paper profile is stored
        self.folder = Path(out or tempfile.mkdtemp(prefix="cst-")) if self.recompute else STORED_RESULTS
        self.records: dict[str, dict[str, Any]] = {}

    def load(self, name: str, datasets: Sequence[str] | None = None, optional: bool = False) -> pd.DataFrame:
        """With `optional`, missing data files give no rows in place of an error."""
        if not self.recompute:
            store = Store(self.folder, name)
            if store.rows.empty:
                raise ValueError(f"{name} has no stored rows. Run `cst run {name}`, or set recompute.")
            print(f"{name}: stored rows of the {self.profile} profile")
        elif optional and not _available(datasets or EXPERIMENTS[name].datasets):
            store = Store(Path(tempfile.mkdtemp(prefix="cst-")), name)
        else:
            store = run(EXPERIMENTS[name], self.folder, profile=self.profile, device=self.device, datasets=datasets)
            print(f"{name}: recomputed in the {self.profile} profile")
        self.records[name] = store.record
        rows = store.rows.drop(columns="task")
        return rows[rows["dataset"].isin(datasets)] if datasets else rows


def _available(datasets: Sequence[str]) -> bool:
    try:
        for dataset in datasets:
            ensure_files(dataset)
    except MissingDataError as error:
        print(f"Left out: {error}")
        return False
    return True


def published(name: str) -> pd.DataFrame:
    """A paper's own numbers: "cst" or "poem"."""
    return pd.read_csv(ROOT / "book" / "published" / f"{name}.csv")
