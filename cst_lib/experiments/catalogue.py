"""Every experiment, by name."""

from cst_lib.experiments import benchmark, beyond, cst_paper, cst_timing, method_map, own_log, poem_slides

EXPERIMENTS = {
    experiment.name: experiment
    for module in (cst_paper, cst_timing, poem_slides, beyond, method_map, own_log, benchmark)
    for experiment in module.EXPERIMENTS
}
