"""Stored results: `<experiment>.csv` has the rows, and `<experiment>.json` says how they were made."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from cst_lib.atomic import write_atomically
from cst_lib.experiments.task import Row

FORMAT_VERSION = 1
COLUMNS = [*Row._fields, "task"]


def as_frame(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(Row._fields)).astype({"seed": int, "value": float, "step": float})


class Store:
    def __init__(self, folder: Path, experiment: str) -> None:
        self.csv, self.json = folder / f"{experiment}.csv", folder / f"{experiment}.json"
        self.rows = as_frame([]).assign(task="")
        self.record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "experiment": experiment,
            "profile": None,
            "runs": {},
            "tasks": {},
        }
        if self.csv.exists() and not self.json.exists():
            raise ValueError(f"{self.csv} has no {self.json.name} beside it. Restore that, or use another folder.")
        if self.json.exists():
            self._read()

    def _read(self) -> None:
        try:
            record = json.loads(self.json.read_text(encoding="utf-8-sig"))
            if record["format_version"] > FORMAT_VERSION:
                raise ValueError(f"format {record['format_version']} needs a newer cst-lib")
            self.record = {key: record[key] for key in self.record}
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"Cannot read {self.json}: {error!r}. Restore it, or use another folder.") from error
        if self.csv.exists():
            try:
                self.rows = pd.read_csv(self.csv, dtype={"seed": int, "value": float, "step": float})[COLUMNS]
                if self.rows["task"].isna().any():
                    raise ValueError("a row is cut short")
            except (ValueError, KeyError) as error:
                raise ValueError(f"Cannot read {self.csv}: {error!r}. Restore it, or use another folder.") from error

    def finished(self) -> set[str]:
        """The tasks that have all their rows."""
        counts = self.rows["task"].value_counts()
        return {key for key, task in self.record["tasks"].items() if counts.get(key) == task["rows"]}

    def retire(self, keep: Collection[str]) -> int:
        """Move the rows of all other tasks to `<experiment>.stale.csv`, and return how many there were."""
        stale = ~self.rows["task"].isin(list(keep))
        if stale.any():
            path = self.csv.with_suffix(".stale.csv")
            earlier = path.read_text(encoding="utf-8") if path.exists() else ""
            write_atomically(path, earlier + self.rows[stale].to_csv(index=False, header=not earlier))
        self.rows = self.rows[~stale]
        self.record["tasks"] = {key: task for key, task in self.record["tasks"].items() if key in keep}
        return int(stale.sum())

    def add(self, fingerprint: str, rows: list[Row], details: dict[str, Any]) -> None:
        tasks = self.record["tasks"]
        self.retire([key for key, task in tasks.items() if task["name"] != details["name"] and key != fingerprint])
        self.record["tasks"][fingerprint] = {**details, "rows": len(rows)}
        self.rows = pd.concat([self.rows, as_frame(rows).assign(task=fingerprint)], ignore_index=True)
        self.save()

    def save(self) -> None:
        used = {task["run"] for task in self.record["tasks"].values()}
        record = self.record | {"runs": {key: run for key, run in self.record["runs"].items() if key in used}}
        # The record goes first. A task counts only once its rows follow, so a crash between the two is safe.
        write_atomically(self.json, json.dumps(record, indent=1) + "\n")
        ordered = self.rows.sort_values(["dataset", "method", "metric", "step", "seed"])
        write_atomically(self.csv, ordered.to_csv(index=False, float_format="%.7g", lineterminator="\n"))
