# %% [markdown]
# (ch-first-results)=
# # Does it reproduce?
#
# The CST paper reports that random imputation predicts unseen outcomes far better than the
# direct method, and that argmax imputation fails. Do we find the same?
#
# This chapter takes four methods and one metric, on the five pricing problems and on two
# real data sets. The next two chapters go through every table.

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
from cst_lib.plotting import use_style
from cst_lib.presenting.chapter import Sweeps, published
from cst_lib.presenting.plots import beside_paper
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import differences, mean, printed, table

use_style()
sweeps, paper = Sweeps(profile, recompute, device, out), published("cst")

# %% [markdown]
# ## How the numbers are made
#
# Every method trains the same network in the same way, as the paper prescribes: two
# hidden layers of 128 units, SGD with momentum, no early stopping. In code that is
# `Training.paper`. Each experiment is repeated with five seeds. Within a seed, all methods
# get the same log, the same first weights and the same batches.
#
# | Method | What it is trained on |
# |---|---|
# | DM | The logged cells |
# | UDM | The logged cells, each weighted by 1 / ($K$ × the estimated chance of its action) |
# | CST-RI | All cells, with pseudo-labels drawn at every step |
# | CST-AI | All cells, with the likelier outcome as the pseudo-label |
#
# The fits take too long to run here, so we read their stored results.
# {ref}`ref-rerunning` shows how to compute them afresh.

# %%
pricing = sweeps.load("cst-synthetic")
real = sweeps.load("cst-multilabel", ["yeast", "scene"], optional=True)
methods = ["DM", "UDM", "CST-RI", "CST-AI"]

# %% [markdown]
# ## Pricing
#
# The *soft-margin loss* is the mean cross-entropy over every cell of the test set. It
# rewards honest probabilities and punishes confident mistakes. Lower is better. A cell
# shows the mean and its standard error.

# %%
table(pricing, "soft_margin", methods, paper=paper)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Soft-margin loss on the pricing problems, with one standard error. The axis is logarithmic.", "name": "fig-first-results-pricing"}}
beside_paper(pricing, paper, "soft_margin", methods, "Soft-margin loss", log=True)

# %% tags=["remove-cell"]
sets = sorted(set(pricing["dataset"]))
gaps = {
    metric: max(
        abs(
            mean(pricing, metric, "CST-RI", d)
            - printed(paper, metric, "CST-RI", d)[0]
        )
        for d in sets
    )
    for metric in ("hamming", "soft_margin")
}
quote(".3f", gap_hamming=gaps["hamming"], gap_soft=gaps["soft_margin"])
quote(
    ".2f",
    dm=mean(pricing, "soft_margin", "DM"),
    ri=mean(pricing, "soft_margin", "CST-RI"),
)

# %% [markdown]
# The main result reproduces. Averaged over the five problems, CST-RI has a loss of {glue:text}`ri`
# against DM's {glue:text}`dm`. None of our CST-RI cells is further from the printed one than
# {glue:text}`gap_soft`. For the Hamming loss, the share of cells that are wrong at a threshold of one
# half, the largest gap is {glue:text}`gap_hamming`.
#
# Our DM is less bad than the paper's, and our UDM gains nothing over it. An overfitted
# network's loss keeps growing for as long as it trains, and the paper does not say how
# long that was. CST-AI fails, as it does in the paper.
#
# ## Yeast and Scene
#
# These are multi-label data sets, turned into logs by revealing one label of each row.

# %%
table(real, "soft_margin", methods, paper=paper)

# %% [markdown]
# The order is the paper's at the top: CST-RI has the lowest loss on both. A seed fixes the
# log, so the fair comparison is seed by seed. Here is each method's mean difference from
# DM, with half the width of its 95% interval. A star marks an interval that excludes 0.

# %%
differences(real, "soft_margin", methods, against="DM")

# %% [markdown]
# So far, so good for the paper. But a low cross-entropy can come from mere caution. The
# exercises give a first hint of that.
#
# ## Exercises
#
# **Exercise 1.** Does CST-RI also make fewer *mistakes* than DM on the real data? Use the
# metric `hamming`.

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
differences(real, "hamming", methods, against="DM")

# %% [markdown]
# **Exercise 2.** The stored rows include a predictor that ignores the context, and gives
# each action its logged success rate. On which data sets does it beat DM?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
import pandas as pd

both = pd.concat([pricing, real])
table(both, "soft_margin", ["DM", "No context", "CST-RI"], digits=2).T
