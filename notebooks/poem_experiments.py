# %% [markdown]
# (ch-poem-experiments)=
# # POEM's four experiments
#
# The slides ask four questions {cite:p}`poemslides`. Does the variance penalty help? Is the
# stochastic solver efficient? Does more data help? Does a more random logger help? We ask
# them again, and add two baselines.

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import pandas as pd

from cst_lib.plotting import use_style
from cst_lib.presenting.chapter import Sweeps, published
from cst_lib.presenting.plots import beside_paper, curves
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import (
    by_step,
    differences,
    margin,
    mean,
    printed,
    table,
    values,
)

use_style()
sweeps, paper = Sweeps(profile, recompute, device, out), published("poem")

# %% [markdown]
# ## The set-up
#
# The logger, h0, is one logistic model for each label, fitted on 5% of the training rows.
# It draws a label set for each training row, four times over. The log records the set, its
# probability, and the number of wrong labels. Policies are scored by the number of wrong
# labels on the test set.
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
# ## 1. Does the variance penalty help?
#
# Here is the expected loss when the labels are drawn from each policy: the mean of ten runs
# and its standard error. Of the published figures, IPS(S), POEM(S) and Yeast's h0 are on the
# slides. The others are second-hand.

# %%
rows = sweeps.load("poem-multilabel")
learners = ["IPS(B)", "POEM(B)", "IPS(S)", "POEM(S)", "Norm-POEM"]
methods = ["h0", *learners, "Fixed set", "Additive DM", "CRF"]
table(rows, "hamming", methods, paper=paper[paper["method"] != "CRF"])

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Expected wrong labels for each test row, with 95% intervals. For the two stand-ins, the published figures are of the original data.", "name": "fig-poem-experiments-expected"}}
beside_paper(
    rows,
    paper[paper["method"] != "CRF"],
    "hamming",
    methods,
    "Expected wrong labels",
    spread=margin,
)

# %% tags=["remove-cell"]
misses = [
    abs(mean(rows, "hamming", m, d) / printed(paper, "hamming", m, d)[0] - 1)
    for m in ["h0", *learners]
    for d in ("scene", "yeast")
]
quote(".0%", worst_gap=max(misses))
runs = values(rows, "hamming", "Norm-POEM", "tmc-500")
quote("", failed_runs=(runs > values(rows, "hamming", "h0", "tmc-500")).sum())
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
pd.concat(
    differences(rows, "hamming", [a], b, digits=2).set_axis([f"{a} − {b}"])
    for a, b in pairs
).rename_axis(columns=None)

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
table(rows, "hamming_incautious", ["POEM(B)", "POEM(S)", "Norm-POEM"])

# %% [markdown]
# The means hardly differ, so no conclusion here rests on our change.
#
# ### Best guesses, and a direct method
#
# A policy that draws its labels pays for its uncertainty. Its *best guess*, the likeliest
# set, does not. On Yeast and Scene the published CRF figures match our CRF's best guess, and
# not its expected loss, so they belong here.

# %%
guesses = paper[paper["method"] == "CRF"].replace(
    {"metric": {"hamming": "best_guess"}}
)
table(rows, "best_guess", methods, paper=guesses)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Wrong labels in each policy's best guess, with 95% intervals.", "name": "fig-poem-experiments-best-guess"}}
beside_paper(
    rows,
    guesses,
    "best_guess",
    methods,
    "Wrong labels in the best guess",
    spread=margin,
)

# %% tags=["remove-cell"]
quote(
    ".2f",
    **{
        f"additive_{d}": mean(rows, "best_guess", "Additive DM", d)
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

# %%
timing = sweeps.load("poem-timing")
table(timing, "seconds", ["POEM(B)", "POEM(S)", "CRF"], digits=1, paper=paper)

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
speed = sweeps.load("benchmark", ["scene", "yeast"])
speed.pivot_table("value", ["dataset", "method"], "metric", "median").round(2)

# %% [markdown]
# ## 3. Does more data help?
#
# On Yeast, the training set is replayed up to 256 times. We use five runs, and a less
# regularised logger.

# %%
replays = sweeps.load("poem-replays")
by_step(replays, "hamming", ["h0", "POEM(S)"], digits=2).rename_axis(
    columns="replays"
)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Expected wrong labels as the log grows, with 95% intervals.", "name": "fig-poem-experiments-replays"}}
curves(
    replays,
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

# %%
sharp = sweeps.load("poem-sharpness")
guess = sharp[(sharp["method"] == "h0") & (sharp["metric"] == "best_guess")]
sharp = pd.concat([sharp, guess.assign(method="h0's best guess", metric="hamming")])
lines = ["h0", "POEM(S)", "h0's best guess"]
by_step(sharp, "hamming", lines, digits=2).rename_axis(columns="factor")

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Expected wrong labels as the logger grows deterministic, with 95% intervals over five runs.", "name": "fig-poem-experiments-sharpness"}}
curves(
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
sizes = rows.query("dataset == 'scene' and metric == 'labels_chosen'")
(sizes["value"] < 0.05).groupby(sizes["method"]).sum().to_frame("runs")

# %% [markdown]
# **Exercise 2.** The held-out quarter has over a thousand rows. How many effective rows does
# the chosen policy's estimate rest on?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
table(rows, "validation_rows", ["POEM(B)", "POEM(S)", "Norm-POEM"], digits=0)
