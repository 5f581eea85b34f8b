"""Learning from logged decisions."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names are imported when first used, so that `cst --help` need not wait for torch.
_MODULES = {
    "analysis.analyze": ["Analysis", "analyze"],
    "analysis.rule": ["Rule"],
    "checks": ["LogWarning"],
    "datasets.multilabel": ["Labelled"],
    "datasets.named": ["make_problem"],
    "datasets.problem": ["Problem"],
    "engine.training": ["Training"],
    "estimators": ["Estimate", "estimate"],
    "experiments.compare": ["compare"],
    "experiments.metrics": ["score"],
    "learners.banditnet": ["BanditNet"],
    "learners.direct": ["DirectMethod", "UniformDM"],
    "learners.hsic": ["HSIC"],
    "learners.own_loss": ["NeuralModel"],
    "learners.plans": ["fit_many"],
    "learners.poem": ["POEM"],
    "learners.self_training": ["CST"],
    "learners.super_learner": ["SuperLearner"],
    "log": ["LabelSetLog", "Log"],
    "presenting.plots": ["plot_curves", "plot_differences", "plot_means"],
    "presenting.tables": ["by_step", "differences", "table", "to_latex", "with_share"],
    "reading.table_log": ["read_log"],
}
_HOMES = {name: f"{__name__}.{module}" for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
