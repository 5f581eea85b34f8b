# %% [markdown]
# (ch-poem-experiments)=
# # POEM's four experiments
#
# The slides ask four questions {cite:p}`poemslides`. Does the variance penalty help? Is the
# stochastic solver efficient? Does more data help? Does a more random logger help? We ask
# them again, and add two baselines.

# %% tags=["parameters", "hide-input"]
datasets = [
    "scene",
    "yeast",
    "tmc-500",
    "rcv1-subset",
]  # or the originals, "tmc" and "lyrl"
methods = None  # a list of names from the models below; None is all of them
seeds = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # the curves use five, and the timings two
rows = None  # training rows; None is all
iterations = 200  # of L-BFGS, on Scene and Yeast
large_iterations = 100  # on the other sets
batches = None  # of AdaGrad; None is 1,000, or two epochs if that is more
replays = [1, 2, 4, 8, 16, 32, 64, 128, 256]
factors = [0.5, 1, 2, 4, 8, 16, 32]
jobs = (
    None  # processes for the rows that must be computed; None is one for each core
)
profile = "paper"  # or "quick", a smoke test
recompute = False  # True ignores the stored rows
device = "cpu"
out = None  # a folder that keeps new rows; a temporary one by default

# %% tags=["experiment", "hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics.pairwise import euclidean_distances

import cst_lib as cst
from cst_lib.datasets.multilabel import MULTILABEL
from cst_lib.learners.crm_solvers import minimise
from cst_lib.learners.linear_policy import (
    LoggedActions,
    distinct_rows,
    with_constant,
)
from cst_lib.presenting.chapter import Chapter
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import margin, mean, methods_in, printed, values
from cst_lib.propensity import splits

quick = {"iterations": 10, "large_iterations": 10, "batches": 30, "rows": 500}
quick |= {"seeds": [0, 1], "replays": [1, 4], "factors": [1, 16]}
book = Chapter("poem_experiments", globals(), quick, on_request=["tmc", "lyrl"])

# %% [markdown]
# ## The set-up
#
# The logger, h0, is one logistic model for each label, fitted on 5% of the training rows.
# It draws a label set for each training row, four times over. The log records the set, its
# probability, and the number of wrong labels. Policies are scored by the number of wrong
# labels on the test set.
#
# Here are those steps on a small simulated set, whose three labels are the signs of three
# features. POEM sees no label, only the log.

# %%
x = np.random.default_rng(0).uniform(-1, 1, (900, 3))
toy = cst.Labelled(x[:600], x[:600] > 0, x[600:], x[600:] > 0)
problem = cst.make_problem(toy, seed=0, feedback="set")
print(problem.log)

model = cst.POEM(variance_penalty=1.0, l2=0.003, device=device).fit(problem.log)
for name, chance in {
    "h0": problem.test_logging_policy,
    "POEM": model.policy(problem.test_context),
}.items():
    wrong = np.abs(chance - problem.test_outcome).sum(axis=1).mean()
    print(f"{name}: {wrong:.2f} wrong labels expected, of 3")

# %% [markdown]
# The experiments do the same on real data, with these methods.
#
# | Method | What it is |
# |---|---|
# | IPS(B), IPS(S) | {eq}`eq-poem` without the penalty, by L-BFGS and by AdaGrad |
# | POEM(B), POEM(S) | With the penalty, chosen on a held-out quarter of the log |
# | Norm-POEM | POEM(B) on the self-normalised estimate {cite:p}`normpoem` |
# | CRF | The same model, fitted to the full labels |
# | Fixed set | Ours: the one best label set, given to every row. It is chosen from full labels |
# | Additive DM | Ours: a direct method on the same log, described below |
#
# Two data sets are stand-ins. TMC-500 has 500 of TMC's words. The RCV1 subset replaces LYRL,
# and readers cannot download it ({ref}`ref-rerunning`). On those two, L-BFGS is capped at
# 100 iterations, and elsewhere at 200.
#
# The five learners are all `POEM`, with different arguments. Each subtracts the number of
# labels from the loss, which makes it negative. Giving IPS a *list* of one penalty makes it
# hold out the same quarter of the log as the others.


# %% tags=["experiment"]
def cap(dataset):
    return iterations if dataset in ("scene", "yeast") else large_iterations


def policies(dataset):
    shift = MULTILABEL[dataset].labels
    batch = {"solver": "lbfgs", "max_iter": cap(dataset), "loss_shift": shift}
    stochastic = {"solver": "adagrad", "max_iter": batches, "loss_shift": shift}
    return {
        "IPS(B)": cst.POEM(variance_penalty=[0.0], **batch),
        "POEM(B)": cst.POEM(**batch),
        "IPS(S)": cst.POEM(variance_penalty=[0.0], **stochastic),
        "POEM(S)": cst.POEM(**stochastic),
        "Norm-POEM": cst.POEM(self_normalized=True, **batch),
    }


# %% [markdown]
# The baselines are functions from a problem to each label's chance on the test rows. The
# fixed set and the CRF read the full labels in `problem.source`, which no learner may do. The
# CRF chooses the strength of its penalty by its mistakes on a held-out quarter.


# %% tags=["experiment"]
def fixed_set(problem):
    common = problem.source.labels.mean(axis=0) > 0.5
    return np.broadcast_to(common, problem.test_outcome.shape)


def crf(steps, problem, seed, device):
    x, labels = problem.source.context, problem.source.labels
    train, held = splits(np.arange(len(labels)), 4, seed)[0]
    bits, place = sparse.csr_matrix(labels[train]), torch.device(device or "cpu")
    truth = LoggedActions(
        with_constant(x[train]), np.arange(len(train)), bits, True, place
    )

    def objective(c, w):
        return w.square().sum() / (2 * c) - truth.log_policy(w).sum()

    w, fits = truth.zeros(1), []
    for c in (0.01, 0.1, 1.0, 10.0, 100.0):
        w = minimise(partial(objective, c), w, steps)
        fits.append(w[:, 0].cpu().numpy())
    mistakes = [
        ((x[held] @ w[:-1] + w[-1] > 0) != labels[held]).sum() for w in fits
    ]
    w = fits[np.argmin(mistakes)]
    return expit(problem.test_context @ w[:-1] + w[-1])


# %% tags=["experiment", "hide-input"] mystnb={"code_prompt_show": "Show the additive direct method", "code_prompt_hide": "Hide the additive direct method"}
def kernels(contexts, test):
    """Products with the kernel of (logged, logged) and of (test, logged) contexts."""
    if sparse.issparse(contexts):
        unit = contexts.shape[0] / contexts.power(2).sum()

        def linear(left, v):
            return left @ (contexts.T @ (unit * v).astype(contexts.dtype)) + v.sum(
                axis=0
            )

        return [(partial(linear, contexts), partial(linear, test))]
    within = euclidean_distances(contexts.astype(float), contexts, squared=True)
    across = euclidean_distances(test.astype(float), contexts, squared=True)
    rates = np.array([1.0, 3.0]) / np.median(within)
    return [
        ((np.exp(-r * within) + 1).dot, (np.exp(-r * across) + 1).dot)
        for r in rates
    ]


def additive_direct_method(problem, seed):
    """Ridge regression with the kernel k(x, x') <s, s'>. Held-out rows choose k and the ridge."""
    log = problem.log
    contexts, index = distinct_rows(log.features)
    signs = 2.0 * log.action - 1
    target = signs.shape[1] - 2 * log.loss

    def solve(kernel, ridge, used):
        """The coefficients of each distinct context, (contexts, labels)."""
        n, chosen, where = len(used), signs[used], index[used]
        pool = sparse.csr_matrix(
            (np.ones(n), (where, np.arange(n))), (contexts.shape[0], n)
        )

        def product(dual):
            by_label = kernel(pool @ (dual[:, None] * chosen))[where]
            return np.einsum("il,il->i", by_label, chosen) + ridge * dual

        operator = LinearOperator((n, n), product, dtype=float)
        dual, _ = cg(operator, target[used], rtol=3e-3, maxiter=300)
        return pool @ (dual[:, None] * chosen)

    train, held = splits(np.arange(len(log)), 4, seed)[0]
    trials = []
    for kernel, test_kernel in kernels(contexts, problem.test_context):
        last = np.inf
        for ridge in (100.0, 10.0, 1.0, 0.1):
            by_label = kernel(solve(kernel, ridge, train))[index[held]]
            error = np.square(
                (by_label * signs[held]).sum(axis=1) - target[held]
            ).mean()
            if error > last:
                break
            last = error
            trials.append((error, kernel, test_kernel, ridge))
    _, kernel, test_kernel, ridge = min(trials, key=lambda trial: trial[0])
    mean_sign = test_kernel(solve(kernel, ridge, np.arange(len(log))))
    return np.clip((1 + mean_sign) / 2, 0, 1)


# %% [markdown]
# With `feedback="set"`, `compare` makes POEM's kind of log for each data set and seed.


# %% tags=["experiment"]
def models(dataset):
    baselines = {
        "Fixed set": fixed_set,
        "Additive DM": additive_direct_method,
        "CRF": partial(crf, cap(dataset)),
    }
    return book.only(policies(dataset) | baselines, always={"h0": "logger"})


results = cst.compare(
    models,
    datasets,
    seeds,
    rows,
    feedback="set",
    store=book.cache("poem-multilabel"),
    jobs=jobs,
    device=device,
)

# %% tags=["remove-cell"]
if book.unchanged:
    quote(".0f", first_minutes=book.minutes("poem-multilabel"))

# %% [markdown]
# The book comes with these rows, which take {glue:text}`first_minutes` minutes of one core. A new model or
# setting computes only those that are missing, and needs the data files for that.
#
# ## 1. Does the variance penalty help?
#
# Here is the expected loss when the labels are drawn from each policy: the mean of ten runs
# and its standard error. Of the published figures, IPS(S), POEM(S) and Yeast's h0 are on the
# slides. The others are second-hand.

# %% tags=["hide-input"]
paper = book.published("poem")
expected = paper if paper is None else paper[paper["method"] != "CRF"]
shown = ["h0", *(name for name in methods_in(results, "hamming") if name != "h0")]
cst.table(results, "hamming", shown, paper=expected)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Expected wrong labels for each test row, with 95% intervals. For the two stand-ins, the published figures are of the original data.", "name": "fig-poem-experiments-expected"}}
cst.plot_means(
    results,
    "hamming",
    shown,
    "Expected wrong labels",
    spread=margin,
    paper=expected,
)

# %% tags=["remove-cell"]
if book.unchanged:
    misses = [
        abs(mean(results, "hamming", m, d) / printed(paper, "hamming", m, d)[0] - 1)
        for m in ["h0", *policies("scene")]
        for d in ("scene", "yeast")
    ]
    quote(".0%", worst_gap=max(misses))
    runs = values(results, "hamming", "Norm-POEM", "tmc-500")
    quote(
        "", failed_runs=(runs > values(results, "hamming", "h0", "tmc-500")).sum()
    )
    quote(".1f", worst_run=runs.max(), median_run=runs.median())

# %% [markdown]
# On Scene and Yeast every learner is within {glue:text}`worst_gap` of its published
# figure, and the RCV1 subset is about as near to LYRL. TMC-500 is an easier problem than
# TMC for the logger, so its figures differ. Norm-POEM's mean there is pulled up by
# {glue:text}`failed_runs` runs that end worse than the logger, one at
# {glue:text}`worst_run`. Its median run has {glue:text}`median_run`.
#
# Here are the differences that matter, paired by run, with half the width of their 95%
# intervals. A star marks p < 0.05 in a paired t-test.

# %% tags=["hide-input"]
pairs = [
    ("POEM(B)", "IPS(B)"),
    ("POEM(S)", "IPS(S)"),
    ("Norm-POEM", "POEM(B)"),
    ("POEM(B)", "h0"),
    ("POEM(B)", "Fixed set"),
]
gaps = {
    f"{a} − {b}": cst.differences(results, "hamming", [a], b, digits=2).iloc[0]
    for a, b in pairs
    if a in shown and b in shown
}
pd.DataFrame(gaps).T.rename_axis(columns=None)

# %% [markdown]
# **The penalty helps a little.** POEM's mean is below IPS's in all eight comparisons, but
# only two of them are significant. Some of that gain may come from picking the best of
# seven fits. Self-normalising helps more, on three of the four sets.
#
# **POEM beats its logger, but not a constant.** Giving every row the same label set does
# better than POEM(B) on Yeast, Scene and TMC-500. That set is chosen from the full
# labels, so it is a yardstick and not a rival. It shows that on these three sets, most of
# POEM's gain over h0 needs no use of the context.
#
# ### The rule for choosing the penalty
#
# We add two standard errors to each candidate's held-out estimate ({ref}`ch-poem`). The
# authors use the estimate alone. Their rule, applied to the same candidates, gives:

# %%
validated = methods_in(results, "hamming_incautious")
cst.table(results, "hamming_incautious", validated)

# %% [markdown]
# The means hardly differ, so no conclusion here rests on our change.
#
# ### Best guesses, and a direct method
#
# A policy that draws its labels pays for its uncertainty. Its *best guess*, the likeliest
# set, does not. On Yeast and Scene the published CRF figures match our CRF's best guess, and
# not its expected loss, so they belong here.

# %% tags=["hide-input"]
guesses = (
    paper
    if paper is None
    else paper[paper["method"] == "CRF"].replace(
        {"metric": {"hamming": "best_guess"}}
    )
)
cst.table(results, "best_guess", shown, paper=guesses)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Wrong labels in each policy's best guess, with 95% intervals.", "name": "fig-poem-experiments-best-guess"}}
cst.plot_means(
    results,
    "best_guess",
    shown,
    "Wrong labels in the best guess",
    spread=margin,
    paper=guesses,
)

# %% tags=["remove-cell"]
if book.unchanged:
    quote(
        ".2f",
        **{
            f"additive_{d}": mean(results, "best_guess", "Additive DM", d)
            for d in ("scene", "yeast")
        },
    )

# %% [markdown]
# The additive direct method uses one fact that POEM ignores. Write the chosen labels as signs
# $s$, and the true ones as signs $t$. Then the loss is $(L - s^\top t) / 2$, which is linear
# in $s$. So a ridge regression of the loss on context and $s$ estimates every label at once,
# from the same log and without the propensities. We use an RBF kernel on Scene and Yeast,
# and a linear one on the text.
#
# Its best guess makes {glue:text}`additive_scene` mistakes on Scene and
# {glue:text}`additive_yeast` on Yeast. That is far better than any POEM variant, and on
# those two it even beats the CRF, which sees every label but is linear. This is no fault
# in POEM, which would work for any loss. But if you know how your loss is built, use
# that.
#
# Note also the logger's own best guess. It beats every IPS and POEM policy's on three of
# the four sets.
#
# ## 2. Is it efficient?
#
# These are seconds for a whole fit with its validation, on an idle machine: seven penalties
# for POEM, and five values of $C$ for the CRF.


# %% tags=["experiment"]
def stopwatch(method, problem, seed, device):
    crf(
        1, problem, seed, device
    )  # the first fit in a process also pays for imports
    start = time.perf_counter()
    if callable(method):
        method(problem, seed, device)
    else:
        clone(method).set_params(random_state=seed, device=device).fit(problem.log)
    return {"seconds": time.perf_counter() - start}


def timed(dataset):
    chosen = models(dataset)
    names = [name for name in ("POEM(B)", "POEM(S)", "CRF") if name in chosen]
    return {name: partial(stopwatch, chosen[name]) for name in names}


timing = cst.compare(
    timed,
    datasets,
    seeds[:2],
    rows,
    feedback="set",
    store=book.cache("poem-timing", timed=True),
    device=device,
)

# %% tags=["hide-input"]
cst.table(timing, "seconds", digits=1, paper=book.published("poem"))

# %% [markdown]
# The slides' claim holds. POEM(S) takes about a third of POEM(B)'s time, and about as
# long as the supervised model. On Yeast and Scene our gap between the solvers is much
# smaller than theirs. We cap L-BFGS, which may be why.
#
# Our POEM(B) also computes the logits once for each context, not once for each replay.
# The benchmark puts one fit beside a plain NumPy and SciPy version of the same objective,
# over all replayed rows. Both get 100 iterations. The objective is not convex, so they
# end at different points. These are medians of three logs.

# %%
speed = book.load("benchmark", datasets, ["POEM"])
speed.pivot_table("value", ["dataset", "method"], "metric", "median").round(2)

# %% [markdown]
# ## 3. Does more data help?
#
# On Yeast, the training set is replayed up to 256 times. We use five runs, and a less
# regularised logger.


# %% tags=["experiment"]
def against_logger(dataset):
    return {"h0": "logger", "POEM(S)": policies(dataset)["POEM(S)"]}


def logged(dataset, **logging):
    return partial(cst.make_problem, dataset, rows=rows, feedback="set", **logging)


logs = {
    ("yeast", n): logged("yeast", replays=n, c=10.0)
    for n in replays
    if "yeast" in datasets
}
shared = {"seeds": seeds[:5], "jobs": jobs, "device": device}
longer = cst.compare(
    against_logger, logs, store=book.cache("poem-replays"), **shared
)

# %% tags=["hide-input"]
cst.by_step(longer, "hamming", digits=2).rename_axis(columns="replays")

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Expected wrong labels as the log grows, with 95% intervals.", "name": "fig-poem-experiments-replays"}}
cst.plot_curves(
    longer,
    "hamming",
    ["h0", "POEM(S)"],
    "Replays of the training set",
    "Expected wrong labels",
)

# %% [markdown]
# Yes, in the end. Up to 16 replays POEM(S) is barely better than its logger. From 32 on
# it improves steadily. It takes a very long log: each row tells one number about 14
# labels.
#
# ## 4. Does a more random logger help?
#
# The logger's weights are multiplied by a factor. A large one makes it all but deterministic.
# The slides use LYRL. We add Yeast, which every reader can rerun.

# %% tags=["experiment"]
logs = {
    (name, factor): logged(name, replays=8, sharpness=factor)
    for name in datasets
    if name in ("yeast", "rcv1-subset", "lyrl")
    for factor in factors
}
sharp = cst.compare(
    against_logger, logs, store=book.cache("poem-sharpness"), **shared
)

# %% tags=["hide-input"]
guess = sharp[(sharp["method"] == "h0") & (sharp["metric"] == "best_guess")]
sharp = pd.concat([sharp, guess.assign(method="h0's best guess", metric="hamming")])
lines = ["h0", "POEM(S)", "h0's best guess"]
cst.by_step(sharp, "hamming", lines, digits=2).rename_axis(columns="factor")

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Expected wrong labels as the logger grows deterministic, with 95% intervals over five runs.", "name": "fig-poem-experiments-sharpness"}}
cst.plot_curves(
    sharp,
    "hamming",
    lines,
    "Factor on the logger's weights",
    "Expected wrong labels",
)

# %% [markdown]
# It does, in the slides' sense: POEM gains most over a random logger, and nothing over a
# deterministic one. From a factor of 16 on, it ends at the logger's own best guess, or a
# little behind it. With no other action in the log, there is nothing to learn from.
#
# But the black line shows how little of the gain is new. On the RCV1 subset POEM(S) is
# never far from that best guess, and on Yeast it never clearly beats it.
#
# ## Exercises
#
# **Exercise 1.** On Scene the best fixed set is the empty one. In how many runs does each
# learner collapse to it, choosing under 0.05 labels for a row?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
sizes = results.query("dataset == 'scene' and metric == 'labels_chosen'")
(sizes["value"] < 0.05).groupby(sizes["method"]).sum().to_frame("runs")

# %% [markdown]
# **Exercise 2.** The held-out quarter has over a thousand rows. How many effective rows does
# the chosen policy's estimate rest on?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
cst.table(results, "validation_rows", validated, digits=0)
