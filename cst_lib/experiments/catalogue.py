"""Every experiment, by name."""

from cst_lib.experiments import cst_paper

EXPERIMENTS = {experiment.name: experiment for experiment in (cst_paper.SYNTHETIC, cst_paper.MULTILABEL)}
