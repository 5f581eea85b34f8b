# %% [markdown]
# (ch-own-log)=
# # From a spreadsheet to a decision
#
# You have a table of past offers. Which price should each customer get, and how much would
# that gain?
#
# This chapter answers with one call. It runs on simulated offers, and it can run on your
# file: set the parameters below, in Jupyter or with papermill.

# %% tags=["parameters"]
file = None  # a CSV, TSV, Parquet or xlsx file; None simulates one
action = "price"
outcome = "bought"
payoff = "revenue"  # action x outcome; or "outcome"
propensity = None  # the column with the logged action's probability, if any
success = None  # the good outcome, unless they are yes/no, true/false or 1/0
features = None  # a list of columns; None takes all but the ids

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cst_lib as cst
from cst_lib.analysis import figures
from cst_lib.datasets.offers import PRICES, offers
from cst_lib.plotting import use_style

use_style()
simulated, true_revenue = offers(rows=3000, seed=0)

# %% [markdown]
# ## Read the table
#
# The table needs one row for each decision. `read_log` takes the column that holds the
# action and the one that holds the outcome. The rest become features, except for ids.
# {ref}`ref-files` lists what it cleans and what it refuses to guess.

# %%
source = simulated if file is None else file
log = cst.read_log(
    source,
    action,
    outcome,
    payoff,
    propensity=propensity,
    success=success,
    features=features,
)
print(log)
log.context.head(3)

# %% [markdown]
# Look at these columns. Each must have been known *before* the action was chosen. And
# together they must hold everything that swayed both the action and the outcome. No
# software can check the second point for you ({ref}`ch-setting`).
#
# ## Analyse it
#
# A policy looks too good on the rows that trained it. So `analyze` cuts the log into three
# parts. Each part gets its recommendations from a model fitted on the other two, and is
# then valued with the doubly robust estimator of {eq}`eq-doubly-robust`.

# %%
result = cst.analyze(log, random_state=0)

names = ["value", "lift_over_logged", "lift_over_best_single"]
estimates = pd.DataFrame({name: vars(getattr(result, name)) for name in names}).T
estimates[["value", "low", "high"]].astype(float).round(1 if file is None else 4)

# %% [markdown]
# The first line is the mean payoff of the recommendations, with its 95% interval. The second
# is the gain over what was really done. The third is the one to look at before you
# personalise anything: the gain over giving everybody the same, best action. If its interval
# includes 0, the log does not show that the simple rule is worse.
#
# Always read the warnings.

# %%
for warning in result.warnings:
    print(textwrap.fill(warning, 80, initial_indent="- ", subsequent_indent="  "))

# %%
shares = pd.crosstab(log.action, result.recommendations.to_numpy(), normalize=True)
shares.rename_axis(index="logged", columns="recommended").round(2)

# %% [markdown]
# The table compares the logged actions with the recommended ones, as shares of all rows.
# `result.recommendations` has one for each row, and `result.score(new_rows)` recommends for
# new customers.
#
# ## Three checks
#
# **Do the responses make sense?** Each line is a group of rows with the same
# recommendation. Lines that peak at different actions are the case for personalising.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Predicted payoff for each group of rows, and the estimated payoff of giving one action to all.", "name": "fig-own-log-response"}}
figures.response_curves(plt.figure(), result.cross_fit)
plt.show()

# %% [markdown]
# **Was it ever tried?** A recommendation can be checked only if rows like this one sometimes
# got that action. Rows near 0 are flagged in `result.extrapolated`.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "How often the logger gave each row's recommended action to similar rows.", "name": "fig-own-log-overlap"}}
figures.overlap(plt.figure(), result.cross_fit)
plt.show()

# %% [markdown]
# **Does the model tell the truth?** On rows that it has not seen, its predictions should
# match what happened.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Observed against predicted payoff, for the logged actions.", "name": "fig-own-log-calibration"}}
figures.calibration(plt.figure(figsize=(5.5, 3.2)), result.cross_fit)
plt.show()

# %% [markdown]
# ## The same from a terminal
#
# ```bash
# cst analyze offers.csv --action price --outcome bought --payoff revenue --out report
# ```
#
# This writes the recommendations, a summary, and a page with these figures that you can send
# to a colleague. {ref}`ref-analyze` has the options and limits. {ref}`ch-trust` tests whether
# the intervals deserve your trust.
#
# ## Exercises
#
# These always use the simulated offers, whose truth we know.
#
# **Exercise 1.** Does the interval hold the true revenue of the recommendations? How near
# do they come to perfect knowledge?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
known = result
if file is not None:
    known = cst.analyze(
        cst.read_log(simulated, "price", "bought", "revenue"), random_state=0
    )
earned = true_revenue[
    np.arange(3000), np.searchsorted(PRICES, known.recommendations)
]
print(f"interval:          {known.value.low:.1f} to {known.value.high:.1f}")
print(f"true revenue:      {earned.mean():.1f}")
print(f"perfect knowledge: {true_revenue.max(axis=1).mean():.1f}")

# %% [markdown]
# **Exercise 2.** Each sale costs you 10. Pass a payoff function, and a CST model in place of
# the default. Do the recommended prices rise?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
costly = cst.read_log(
    simulated, "price", "bought", lambda price, sold: (price - 10) * sold
)
model = cst.CST(
    training=cst.Training.paper(10, 0.05, scale_features=True, device="cpu")
)
margins = cst.analyze(costly, model, random_state=0)
print(f"mean price for revenue: {known.recommendations.mean():.0f}")
print(f"mean price for profit:  {margins.recommendations.mean():.0f}")
