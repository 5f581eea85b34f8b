"""The `cst` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from cst_lib.checks import check_choice
from cst_lib.experiments.catalogue import EXPERIMENTS
from cst_lib.experiments.runner import run
from cst_lib.experiments.task import PROFILES
from cst_lib.sources import IS_CHECKOUT, STORED_RESULTS


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def parser() -> Parser:
    top = Parser(prog="cst", description="Learning from logged decisions.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    sweep = commands.add_parser("run", help="compute an experiment's missing rows")
    sweep.set_defaults(command=run_experiments)
    sweep.add_argument("experiment", nargs="+", choices=[*EXPERIMENTS, "all"], metavar="EXPERIMENT", help="%(choices)s")
    sweep.add_argument("--profile", choices=PROFILES, default="paper", help="default: paper")
    sweep.add_argument("--out", type=Path, help="default: book/results in a checkout, else ./results")
    sweep.add_argument("--device", help="cpu, cuda or cuda:N; default: CUDA where present")
    sweep.add_argument("--dataset", action="append", help="only this data set; may be repeated")
    sweep.add_argument("--jobs", type=int, help="local processes; default: one for each core, or one on a GPU")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on")
    sweep.add_argument("--force", action="store_true", help="also recompute the rows that are stored")

    book = commands.add_parser("book", help="execute the notebooks and render the book")
    book.set_defaults(command=build_book)
    book.add_argument("--out", type=Path, help="the pages go to OUT/html; default: _build")
    book.add_argument("--recompute", action="store_true", help="rerun the sweeps in place of reading stored rows")
    book.add_argument("--profile", choices=PROFILES, help="quick implies --recompute; default: paper")
    book.add_argument("--device", help="cpu, cuda or cuda:N; default: cpu")
    return top


def build_book(options: argparse.Namespace) -> None:
    try:
        from cst_lib.publishing.site import build
    except ImportError as error:
        raise ValueError(f"`cst book` needs {error.name}: install this package with its `book` extra.") from error
    print(build(options.out, recompute=options.recompute, profile=options.profile, device=options.device))


def run_experiments(options: argparse.Namespace) -> None:
    folder = options.out
    if folder is None:
        folder = STORED_RESULTS if IS_CHECKOUT else Path("results")
        folder = folder / "quick" if options.profile == "quick" else folder
    chosen = [EXPERIMENTS[name] for name in (EXPERIMENTS if "all" in options.experiment else options.experiment)]
    offered = {experiment.name: experiment.datasets + experiment.on_request for experiment in chosen}
    for dataset in options.dataset or ():
        check_choice("--dataset", dataset, list(dict.fromkeys(sum(offered.values(), ()))))
    for experiment in chosen:
        datasets = [name for name in options.dataset or () if name in offered[experiment.name]]
        if datasets or not options.dataset:
            settings = {name: getattr(options, name) for name in ("profile", "device", "jobs", "scheduler", "force")}
            store = run(experiment, folder, datasets=datasets, **settings)
            print(f"{experiment.name}: {len(store.rows)} rows in {store.csv}")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = parser().parse_args(arguments)
        options.command(options)
    except (ValueError, OSError) as error:
        print("cst:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cst: interrupted. Whatever had finished is kept.", file=sys.stderr)
        return 130
    return 0
