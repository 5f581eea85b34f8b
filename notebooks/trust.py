# %% [markdown]
# (ch-trust)=
# # Can the answer be trusted?
#
# `analyze` reports a value and an interval. How often is the interval right? And do these
# learners work on real people?

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from cst_lib.experiments.own_log import ARMS
from cst_lib.plotting import BLACK, BLUE, RED, color, use_style
from cst_lib.presenting.chapter import Sweeps
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import differences, mean, table

use_style()
sweeps = Sweeps(profile, recompute, device, out)

# %% [markdown]
# ## The intervals, on simulated logs
#
# We draw logs of 2,000 offers from the simulator of {ref}`ch-own-log`, and analyse each
# without its propensities. We know the true mean payoff of whatever is recommended, so we can
# see whether the interval holds it.
#
# There are two worlds. In `offers`, the right price depends on the customer. In
# `offers-null`, every price earns exactly the same, so any claimed gain is false. Each world
# gets 500 logs with a cheap logistic model, and 30 with `SuperLearner`.

# %%
logs = sweeps.load("analyze-coverage")
logs = logs.pivot_table("value", ["dataset", "method", "seed"], "metric")
logs["covered"] = (logs["low"] <= logs["truth"]) & (logs["truth"] <= logs["high"])
logs["gain claimed"] = logs["lift_low"] > 0

groups = logs.groupby(["dataset", "method"])
rates = groups[["covered", "gain claimed"]].mean()
rates.map("{:.1%}".format).assign(logs=groups.size())

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The 95% intervals of the first 100 logs in each world, less the true value. Red ones miss it.", "name": "fig-trust-intervals"}}
_, panels = plt.subplots(2, 1, figsize=(7, 4), sharex=True, sharey=True)
for axes, world in zip(panels, ("offers", "offers-null"), strict=True):
    first = logs.loc[world, "Logistic"].head(100)
    shades = np.where(first["covered"], BLUE, RED)
    axes.vlines(
        first.index,
        first["low"] - first["truth"],
        first["high"] - first["truth"],
        shades,
    )
    axes.axhline(0, color=BLACK, lw=1)
    axes.set(title=world, ylabel="Error in revenue")
axes.set_xlabel("Simulated log")
plt.show()

# %% tags=["remove-cell"]
cheap = rates.xs("Logistic", level="method")
quote(
    ".1%",
    lowest=cheap["covered"].min(),
    false_gain=cheap.at["offers-null", "gain claimed"],
)

# %% [markdown]
# With the cheap model, the interval holds the truth in at least {glue:text}`lowest` of the
# logs. Where there is nothing to gain, a gain is claimed in {glue:text}`false_gain`. The
# real gain is found every time. The runs with `SuperLearner` agree, as far as 30 logs can
# show.
#
# The null world is the hard one. There the recommendations follow noise, and each fold's noise
# steers the other folds' choices. `analyze` widens its intervals for that
# ({ref}`ref-analyze`).
#
# These logs satisfy every assumption. The test shows that the arithmetic is sound, not that
# your log has no hidden confounder.
#
# ## Real people
#
# In 2008 Kevin Hillstrom published a randomised trial on 64,000 customers of a shop. A third
# got an e-mail about men's goods, a third one about women's, and a third none. The outcome is
# a visit to the site.
#
# We split the customers in half. In one half we drop rows according to context and arm, as if
# the men's e-mail had gone mostly to lapsed customers, and active ones had mostly been left
# alone. The learners get that log, without propensities. The other half stays randomised, and
# judges them.

# %%
trial = sweeps.load("analyze-hillstrom")
views = {"in the biased log": "logged_rate", "in the trial": "reward"}
pd.concat(
    {name: table(trial, m, ARMS) for name, m in views.items()}, axis=1
).droplevel(1, axis=1)

# %% [markdown]
# These are visit rates. The bias works: in the log the e-mails seem to do little, and the best
# one no longer looks best. Can the learners see through it?

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The visit rate that each policy would have in the untouched half: the mean of five splits. A bar is the 95% interval of a single split, since the splits share their customers.", "name": "fig-trust-hillstrom"}}
learners = ["DM", "CST-RI", "SuperLearner", "POEM"]
_, axes = plt.subplots()
for name in [*ARMS, *learners]:
    rate, spread = (100 * mean(trial, m, name) for m in ("reward", "margin"))
    axes.errorbar(rate, name, xerr=spread, fmt="o", color=color(name))
axes.set(xlabel="Visits for 100 customers")
axes.invert_yaxis()
plt.show()

# %%
results = {
    "visit rate": table(trial, "reward", learners),
    "minus men's e-mail for all": differences(trial, "reward", learners, ARMS[0]),
    "cross-entropy": table(trial, "soft_margin", learners),
}
pd.concat(results, axis=1).droplevel(1, axis=1)

# %% [markdown]
# They can. Every learner beats the women's e-mail for all, which the log's averages would
# have chosen. `SuperLearner` comes nearest to the best single action, and POEM is furthest.
# CST does no better than the direct method.
#
# But none beats sending the men's e-mail to everybody. On these customers the learners undo
# the bias, and personalising adds nothing that we can measure. That is why `analyze` always
# reports the lift over the best single action. The stars are optimistic here, since the five
# splits share their customers.
#
# ## Exercises
#
# **Exercise 1.** With only 30 logs, how low could the observed coverage of a perfect 95%
# interval fall by chance?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
from scipy.stats import binom

for hits in (26, 27, 28):
    print(f"{hits} of 30 or fewer: {binom.cdf(hits, 30, 0.95):.0%} of the time")

# %% [markdown]
# **Exercise 2.** Is the estimate biased? Compare its mean error with the spread of its errors.

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
errors = (logs["value"] - logs["truth"]).groupby(["dataset", "method"])
errors.agg(["mean", "std"]).round(3)
