"""What `cst analyze` does."""

import argparse
import warnings

from cst_lib.analysis import output, report
from cst_lib.analysis.analyze import analyze
from cst_lib.checks import LogWarning
from cst_lib.reading import read_contexts, read_log


def analyze_file(options: argparse.Namespace) -> None:
    output.check_folder(options.out, [path for path in (options.file, options.score) if path])
    features = options.features
    if features and len(features) == 1:  # with several words, a comma is part of a name
        features = [name for name in features[0].split(",") if name.strip()]
    reading = {
        name: getattr(options, name) for name in ("propensity", "success", "decimal", "dayfirst", "encoding", "sheet")
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LogWarning)
        log = read_log(options.file, options.action, options.outcome, options.payoff, features=features, **reading)
        caught.clear()  # the log keeps its own notes
        new = read_contexts(options.score, log) if options.score else None
    result = analyze(log, random_state=options.seed)
    result.warnings.extend(
        f"In the rows to score: {warning.message}" for warning in caught if warning.category is LogWarning
    )
    written = output.write(result, options.out, log.ids, new)
    print(*report.finding(result), *(f"Warning: {warning}" for warning in result.warnings), sep="\n")
    print(f"Wrote {', '.join(written)} to {options.out}.")
    if not new and (options.out / "scored.csv").exists():
        print("The scored.csv there is from an earlier run.")
