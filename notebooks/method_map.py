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
# The score is the test reward as a percentage of the oracle's, over five seeds. Unfold the
# cell under each figure for its numbers.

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
# @@ONE
#
# ## As the log grows

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Reward against the number of logged rows, with 95% intervals.", "name": "fig-method-map-rows"}}
curves(size, "share", methods, "Logged rows", LABEL)

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show the numbers", "code_prompt_hide": "Hide the numbers"}
by_step(size, "share", methods, 0).fillna("")

# %% [markdown]
# @@TWO
#
# ## As the actions multiply
#
# The prices still run from 1 to 10, in more steps. On Scene we keep the first few labels.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Reward against the number of actions, with 95% intervals.", "name": "fig-method-map-actions"}}
curves(actions, "share", methods, "Actions", LABEL)

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show the numbers", "code_prompt_hide": "Hide the numbers"}
by_step(actions, "share", methods, 0).fillna("")

# %% [markdown]
# @@THREE
#
# Averaged over all twelve settings and paired by seed, each method differs from the tuned DM
# by this many points. A star marks a 95% interval that excludes 0.

# %%
everywhere = pd.concat([overlap, size, actions])
differences(everywhere, "share", methods, against="DM, tuned", digits=1)

# %% [markdown]
# ## What to use
#
# @@FOUR
#
# Three problems are a small sample of the world. On your own log, pass each candidate to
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
losses = by_step(overlap, "soft_margin", methods[:3], 2)
losses.rename(columns=lambda level: OVERLAP[int(level)])
