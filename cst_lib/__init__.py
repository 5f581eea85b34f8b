"""Learning from logged decisions."""

from cst_lib.analysis.analyze import Analysis, analyze
from cst_lib.checks import LogWarning
from cst_lib.engine.training import Training
from cst_lib.estimators import Estimate, estimate
from cst_lib.learners.banditnet import BanditNet
from cst_lib.learners.direct import DirectMethod, UniformDM
from cst_lib.learners.hsic import HSIC
from cst_lib.learners.plans import fit_many
from cst_lib.learners.poem import POEM
from cst_lib.learners.self_training import CST
from cst_lib.learners.super_learner import SuperLearner
from cst_lib.log import LabelSetLog, Log
from cst_lib.reading import read_log

__all__ = [
    "CST",
    "HSIC",
    "BanditNet",
    "DirectMethod",
    "Log",
    "SuperLearner",
    "Training",
    "UniformDM",
    "fit_many",
    "POEM",
    "LabelSetLog",
    "Estimate",
    "estimate",
    "Analysis",
    "analyze",
    "read_log",
    "LogWarning",
]
