"""Put an analysis into words and into a self-contained page."""

import base64
import io
import warnings
from dataclasses import asdict
from importlib import resources
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from cst_lib.analysis import figures
from cst_lib.analysis.analyze import Analysis
from cst_lib.estimators import Estimate
from cst_lib.plotting import STYLE

FORMAT_VERSION = 1
ESTIMATES = {
    "value": "With the recommendations",
    "lift_over_logged": "Gain over the logged actions",
    "lift_over_best_single": "Gain over the best single action",
}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def _interval(estimate: Estimate) -> str:
    return "none" if np.isnan(estimate.low) else f"{_number(estimate.low)} to {_number(estimate.high)}"


def _comparison(lift: Estimate, rival: str) -> str:
    if np.isnan(lift.low):
        return f"The log cannot tell whether they beat {rival}. {lift.note}"
    if lift.low == lift.high:
        return f"They are no different from {rival}."
    detail = f"the difference is {_number(lift.value)} (95% interval: {_interval(lift)})."
    if lift.low > 0:
        return f"They beat {rival}: {detail}"
    return (
        f"They do worse than {rival}: {detail}"
        if lift.high < 0
        else f"They are not clearly better than {rival}: {detail}"
    )


def finding(result: Analysis) -> list[str]:
    sentences = [
        f"The recommendations would pay about {_number(result.value.value)} for each row (95% interval: "
        f"{_interval(result.value)}). The logged actions paid {_number(result.cross_fit.log.reward.mean())}.",
        _comparison(result.lift_over_logged, "the logged actions"),
        _comparison(
            result.lift_over_best_single, f"giving everybody the best single action, {result.best_single_action}"
        ),
    ]
    if leaks := getattr(result.cross_fit.log, "leaks", None):
        sentences.insert(
            0, f"Do not rely on this until you have checked {', '.join(map(str, leaks))}: see the warnings."
        )
    return sentences


def summary(result: Analysis) -> dict[str, Any]:
    log = result.cross_fit.log
    counts = (
        np.bincount(index, minlength=len(log.actions)).tolist() for index in (log.action_index, result.cross_fit.choice)
    )
    estimates = {
        name: {
            key: None if value != value else value for key, value in asdict(getattr(result, name)).items()
        }  # NaN is not JSON
        for name in ESTIMATES
    }
    return {
        "format_version": FORMAT_VERSION,
        "finding": finding(result),
        **estimates,
        "logged_value": float(log.reward.mean()),
        "best_single_action": result.best_single_action,
        "warnings": result.warnings,
        "rows": len(log),
        "extrapolated_rows": int(result.extrapolated.sum()),
        "features": [str(name) for name in getattr(log.context, "columns", [f"{log.context.shape[1]} unnamed"])],
        "actions": [
            {"action": action, "logged": logged, "recommended": recommended}
            for action, logged, recommended in zip(log.actions.tolist(), *counts, strict=True)
        ],
        "propensities": "estimated" if log.propensity is None else "logged",
        "model": type(result.model).__name__,
    }


def page(result: Analysis) -> str:
    pictures = {}
    # With its text left as text, a picture shows any script that the reader's browser has a font for.
    with mpl.rc_context(STYLE | {"svg.fonttype": "none", "svg.hashsalt": "cst"}), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for draw in (figures.response_curves, figures.overlap, figures.calibration):
            figure, svg = Figure(), io.BytesIO()
            draw(figure, result.cross_fit)
            figure.savefig(svg, format="svg", metadata={"Date": None})
            pictures[draw.__name__] = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    estimates = [
        (label, _number(getattr(result, name).value), _interval(getattr(result, name)))
        for name, label in ESTIMATES.items()
    ]
    template = jinja2.Template(resources.files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    return template.render(summary=summary(result), estimates=estimates, pictures=pictures)
