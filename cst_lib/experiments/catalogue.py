"""Every experiment, by name."""

from cst_lib.experiments import beyond, cst_paper, method_map, own_log, poem_slides

EXPERIMENTS = {
    experiment.name: experiment
    for module in (cst_paper, poem_slides, beyond, method_map, own_log)
    for experiment in module.EXPERIMENTS
}
