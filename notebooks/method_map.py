# %% [markdown]
# (ch-method-map)=
# # Which method when?
#
# Your log may be smaller than the paper's, more biased, or have more actions. Which method
# should you reach for?
#
# We vary those three things one at a time, on two pricing problems and on Scene. Each
# learner is set up as a practitioner would have it.

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import pandas as pd

from cst_lib.experiments.method_map import OVERLAP
from cst_lib.plotting import use_style
from cst_lib.presenting.chapter import Sweeps
from cst_lib.presenting.plots import curves
from cst_lib.presenting.tables import by_step, differences, with_share

use_style()
sweeps = Sweeps(profile, recompute, device, out)
LABEL = "Reward, % of the oracle's"

# %% [markdown]
# | Method | Set-up |
# |---|---|
# | DM, tuned | Weight decay chosen from three values on held-out rows |
# | UDM, CST-RI | The defaults |
# | CST + consistency | The AAAI version, taught by DM, with the weight fixed at 1 |
# | BanditNet | The baseline chosen by two-fold validation |
# | POEM | Seven penalties, 50 iterations of L-BFGS |
# | SuperLearner | The defaults |
#
# All the networks scale their features and stop early. No learner is told the propensities.
# The score is the test reward as a percentage of the oracle's, over five seeds. Test
# outcomes are drawn at random, so it can pass 100 by luck. Unfold the cell under each
# figure for its numbers.

# %%
methods = [
    "SuperLearner",
    "DM, tuned",
    "UDM",
    "CST-RI",
    "CST + consistency",
    "BanditNet",
    "POEM",
]
overlap, size, actions = (
    with_share(sweeps.load(f"map-{axis}"))
    for axis in ("overlap", "rows", "actions")
)

# %% [markdown]
# ## As overlap worsens
#
# On pricing the logger is a softmax of the first ten features, times 0, 3 and 10. With
# *holes*, half of the customers see only the five low prices, and the others only the five
# high ones. On Scene the logger's scores are raised to the power 0, 1 and 3. With holes it
# shows only its two favourite labels.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Reward as the logger grows more selective, with 95% intervals.", "name": "fig-method-map-overlap"}}
curves(overlap, "share", methods, "Logging bias", LABEL, log="", ticks=OVERLAP)

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show the numbers", "code_prompt_hide": "Hide the numbers"}
by_step(overlap, "share", methods, 0).rename(
    columns=lambda level: OVERLAP[int(level)]
)

# %% [markdown]
# Bias is where CST is meant to shine, but it does not pull ahead as the bias grows. With
# holes it earns less than under a uniform logger, on all three problems. A pseudo-label can
# only repeat what the model already guessed about a hole.
#
# `SuperLearner` hardly notices the holes in pricing. That is no magic. It assumes that
# demand is smooth in price, and here that happens to be true. On Scene, whose actions have no
# order, a strong bias hurts it as much as the rest, and no method clearly leads.
#
# ## As the log grows

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Reward against the number of logged rows, with 95% intervals.", "name": "fig-method-map-rows"}}
curves(size, "share", methods, "Logged rows", LABEL)

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show the numbers", "code_prompt_hide": "Hide the numbers"}
by_step(size, "share", methods, 0).fillna("")

# %% [markdown]
# More rows help nearly every method. But on pricing the choice of model matters more:
# `SuperLearner` earns more from 350 rows than any other method does from 3,000. On Scene its
# lead is small at every size.
#
# ## As the actions multiply
#
# The prices still run from 1 to 10, in more steps. On Scene we keep the first few labels.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Reward against the number of actions, with 95% intervals.", "name": "fig-method-map-actions"}}
curves(actions, "share", methods, "Actions", LABEL)

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show the numbers", "code_prompt_hide": "Hide the numbers"}
by_step(actions, "share", methods, 0).fillna("")

# %% [markdown]
# More prices cost most outcome models little, since the range of prices stays the same. More
# labels make Scene harder for all. On D3 the two policy learners fall furthest. Their signal
# comes only from rows whose logged action they would repeat, and those grow rare.
#
# Averaged over all twelve settings and paired by seed, each method differs from the tuned DM
# by this many points. A star marks a 95% interval that excludes 0.

# %%
everywhere = pd.concat([overlap, size, actions])
differences(everywhere, "share", methods, against="DM, tuned", digits=1)

# %% [markdown]
# Behind `SuperLearner` the order depends on the problem. CST-RI beats the tuned DM on D2,
# and loses to it on D3. The consistency variant does badly on pricing, where most chances
# are under one half and its hard labels round them to 0. POEM is last on D3 and Scene. Its
# policy is linear, and it is built for known propensities, which it lacks here.
#
# ## What to use
#
# | Your situation | Start with | Evidence |
# |---|---|---|
# | A table of up to some thousands of rows | `SuperLearner` | {numref}`fig-method-map-rows` |
# | Numeric actions, such as prices or doses | `SuperLearner`, with the actions given as numbers | {numref}`fig-method-map-actions` |
# | You need probabilities, not only a choice | `SuperLearner` | {numref}`fig-super-learner-calibration` |
# | You need a network | `DirectMethod`, stopped early. `CST` does about as well | {numref}`fig-controls-brakes` |
# | A network, and no rows to hold out | `CST` with SGD, or `DirectMethod` at a lower learning rate | {numref}`fig-controls-brakes` |
# | Some actions were hardly tried in some contexts | A new log with some randomness. Else trust only what `analyze` does not flag | {numref}`fig-method-map-overlap` |
# | Actions are sets, and the loss adds up over their parts | A regression that uses that sum | {numref}`fig-poem-experiments-best-guess` |
# | Actions are sets, the loss is opaque, and propensities are logged | `POEM(self_normalized=True)`, checked on held-out rows | {numref}`fig-poem-experiments-expected` |
#
# Three problems are a small sample of the world. On your own log, pass each outcome model to
# `analyze`, and compare the intervals.
#
# ## Exercises
#
# **Exercise 1.** In how many of the settings does each method have the highest mean reward?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
shares = pd.concat(
    {"overlap": overlap, "rows": size, "actions": actions}, names=["axis"]
)
shares = shares[(shares["metric"] == "share") & shares["method"].isin(methods)]
means = shares.pivot_table("value", ["axis", "dataset", "step"], "method")
means.idxmax(axis=1).value_counts().to_frame("settings")

# %% [markdown]
# **Exercise 2.** Reward needs only the best action. How do the outcome models' *probabilities*
# fare where the log has holes?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
losses = by_step(overlap, "soft_margin", methods[:5], 2)
losses.rename(columns=lambda level: OVERLAP[int(level)])
