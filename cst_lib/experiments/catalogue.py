"""Every experiment, by name."""

from cst_lib.experiments import cst_paper, poem_slides

EXPERIMENTS = {
    experiment.name: experiment for experiment in (cst_paper.SYNTHETIC, cst_paper.MULTILABEL, *poem_slides.EXPERIMENTS)
}
