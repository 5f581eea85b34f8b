# %% [markdown]
# (ch-own-log)=
# # From a spreadsheet to a decision
#
# You have a table of past offers. Which price should each customer get, and how much would
# that gain?
#
# This chapter goes from such a table to a rule that a colleague can follow, and then to prices
# for next week's customers. It runs on a sample file of simulated offers. It can also run on
# your file: set the parameters below, in Jupyter or with papermill.
#
# ## Install, and try the command
#
# You need Python 3.11 or later, and a copy of this project. In its folder, the first line below
# installs the library and the `cst` command. The second analyses the
# [sample file](../book/_static/offers.csv).
#
# ```bash
# pip install .
# cst analyze book/_static/offers.csv --action price --outcome bought \
#     --payoff revenue --out report
# ```
#
# The folder `report` then holds a price for each customer, a summary for programs, and a page
# for people. Here is that [sample report](../book/_static/report.html). The rest of this chapter
# does the same in Python, one step at a time, and explains what the report says.

# %% tags=["parameters"]
file = None  # a CSV, TSV, Parquet or xlsx file; None simulates one
action = "price"
outcome = "bought"
payoff = "revenue"  # action x outcome; or "outcome"
propensity = None  # the column with the logged action's probability, if any
success = None  # the good outcome, unless they are yes/no, true/false or 1/0
features = None  # a list of columns; None takes all but the ids
group = None  # the column of a customer who repeats; None looks for one
bins = None  # cut an untidy price into this many levels
minimize = False  # True for an outcome such as churn

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import pickle
import tempfile
import textwrap
from pathlib import Path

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
#
# The *payoff* says what you want most of. Here it is revenue: the price if the customer bought,
# and nothing otherwise. Choose it with care, since everything below pursues it blindly. With
# `unit_cost` it becomes the margin, `action_cost` charges for a coupon or a call, and `minimize` is
# for an outcome that you want less of.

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
    group=group,
    bins=bins,
    minimize=minimize,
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
for warning in result.warnings:
    print(textwrap.fill(warning, 80, initial_indent="- ", subsequent_indent="  "))

# %% [markdown]
# Always read the warnings first. They list what was left out or guessed, and whatever limits the
# conclusions. Those of the sample file are routine.
#
# ## Which action for all?
#
# The simplest policy gives everybody the same action. `result.actions` estimates the mean payoff of
# each such policy, with a 95% interval from `low` to `high`. These are not the log's own averages.
# In the sample, keen customers were offered high prices more often, which flatters those prices, and
# the estimates undo that. An interval that the log cannot support is left empty, and the column
# `note` then says why.

# %%
digits = 1 if file is None else 4
result.actions.drop(columns=["effective_rows", "note"]).round(digits)

# %% [markdown]
# ## Which action for whom?
#
# The model recommends an action for every row. A recommendation comes with the payoff that the model
# expects of it, and with a flag, `extrapolated`, for rows whose like was hardly ever given that action.

# %%
log.context.join(result.recommendations).join(result.extrapolated).head(6)

# %% [markdown]
# Nobody can read a model, or argue with it. So `analyze` also grows a *rule*: a tree that asks at most
# three questions about your own columns, and earns as much of the model's predicted payoff as it can.

# %%
for line in str(result.rule).splitlines():
    print(textwrap.fill(line, 80, subsequent_indent="    "))

# %% [markdown]
# What does the simplicity cost? Both policies are valued on rows that did not shape them. `value` is
# the mean payoff, and the first lift is the gain over what was really done. Look at the second lift
# before you personalise anything. It is the gain over the best single action, and if its interval
# includes 0, the log does not show that one action for all is any worse.

# %%
estimates = {
    (policy, name): vars(getattr(found, name))
    for policy, found in {"model": result, "rule": result.rule}.items()
    for name in ["value", "lift_over_logged", "lift_over_best_single"]
}
pd.DataFrame(estimates).T[["value", "low", "high"]].astype(float).round(digits)

# %% [markdown]
# You may have an idea of your own. `evaluate` values any choice of an action for each logged row. Fix
# the idea before you look at the outcomes: of twenty ideas tried on one log, the best will look better
# than it is. In the sample, a sales manager might simply price by plan.

# %%
if file is None:
    by_plan = log.context["plan"].map({"basic": 12, "team": 16, "business": 20})
    idea = result.evaluate(by_plan)
    print(f"{idea.value:.1f}, from {idea.low:.1f} to {idea.high:.1f}")

# %% [markdown]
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
# ## Next week's customers
#
# A result can be saved, and used later without the log's file. `score` takes a raw table or the path
# of a file, and reads it just as the log was read. Only the feature columns are needed. Open no pickle
# from a stranger, since it can run code.

# %%
next_week = offers(rows=5, seed=1)[0].drop(columns=["price", "bought"])
next_week.loc[3, "plan"], next_week.loc[4, "months"] = "student", 400
next_week = next_week if file is None else log.context.head()

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "result.pkl").write_bytes(pickle.dumps(result))
    saved = pickle.loads(Path(folder, "result.pkl").read_bytes())

scored = saved.score(next_week).assign(by_rule=saved.rule.recommend(next_week))
next_week.join(scored.drop(columns="expected_payoff"))

# %% [markdown]
# We spoiled the last two rows of the sample on purpose. The log has no student plan, and nobody who
# has stayed that long. Both rows still get a price, but they are flagged: the log cannot vouch for it.
# On the command line, `--score NEW_FILE` does the same.
#
# {ref}`ref-analyze` has the options and limits. {ref}`ch-trust` tests whether the intervals deserve your
# trust, and {ref}`ch-loans` takes these steps on a real experiment.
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
# The solution looks up each recommendation's true revenue. Perfect knowledge would take the best price
# in every row, so no policy can earn more.
#
# **Exercise 2.** Each sale costs you 10. Make the payoff the margin, and pass a CST model in place of
# the default. Do you expect the recommended prices to rise or to fall?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
costly = cst.read_log(simulated, "price", "bought", unit_cost=10)
model = cst.CST(
    training=cst.Training.paper(10, 0.05, scale_features=True, device="cpu")
)
margins = cst.analyze(costly, model, random_state=0)
print(f"mean price for revenue: {known.recommendations.mean():.0f}")
print(f"mean price for profit:  {margins.recommendations.mean():.0f}")
# They rise. The cost takes five sixths of the lowest price and half of the highest,
# so a high price can now lose more customers and still earn more.
