# %% [markdown]
# (ch-controls)=
# # Why does self-training help?
#
# CST beats the direct method by a wide margin on cross-entropy. Is that because it simulates
# a randomised trial, or because it trains more gently?
#
# {ref}`ch-convergence` showed that CST-RI's expected gradient is DM's divided by $K$. If that
# is the whole story, any brake on DM should do as well. The paper tries none, so we do.

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import pandas as pd

from cst_lib.plotting import use_style
from cst_lib.presenting.chapter import Sweeps
from cst_lib.presenting.plots import forest
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import (
    NAMES,
    datasets_in,
    differences,
    margin,
    paired,
    table,
    with_share,
)

use_style()
sweeps = Sweeps(profile, recompute, device, out)

# %% [markdown]
# ## Three brakes
#
# Each control changes one thing in the paper's DM. They run on the same logs and seeds as
# the main tables, and none looks at the test set.
#
# | Control | The change |
# |---|---|
# | DM, rate / K | The learning rate is divided by the number of actions |
# | DM, early stop | A fifth of the log is held out, and the epoch with the best loss on it is kept |
# | DM, weight decay | A decay of 0.001 or 0.01, chosen on a held-out fifth, and then refitted |

# %%
names = ["cst-synthetic", "cst-multilabel", "cst-controls"]
rows = with_share(pd.concat(sweeps.load(name) for name in names))
brakes = ["DM, rate / K", "DM, early stop", "DM, weight decay"]
table(rows, "soft_margin", ["DM", *brakes, "CST-RI"]).T

# %% [markdown]
# These are soft-margin losses with their standard errors. The figure shows how far each
# control is from CST-RI, seed by seed.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Soft-margin loss of each control minus CST-RI's, with paired 95% intervals. Left of the line, the control is better.", "name": "fig-controls-brakes"}}
forest(rows, "soft_margin", brakes, "CST-RI", "Soft-margin loss minus CST-RI's")

# %% [markdown]
# ## Splitting the gain
#
# CST-RI's gain is DM's loss minus its own. A control *explains* the part of it that the
# control achieves too. The controls are rivals, so their shares do not add up. What *remains*
# is the gap between the slow DM and CST-RI. Those two differ only in the noise of the
# pseudo-labels, so this is all that the pseudo-labels themselves contribute.


# %% tags=["hide-input"]
def split(name):
    gain = paired(rows, "soft_margin", "DM", "CST-RI", name).mean()
    shares = {
        brake[4:]: paired(rows, "soft_margin", "DM", brake, name).mean() / gain
        for brake in brakes
    }
    left = paired(rows, "soft_margin", brakes[0], "CST-RI", name)
    return {"gain": gain, **shares, "remains": left.mean(), "±": margin(left)}


parts = pd.DataFrame(
    {NAMES.get(name, name): split(name) for name in datasets_in(rows)}
).T
percentages = {brake[4:]: parts[brake[4:]].map("{:.0%}".format) for brake in brakes}
parts.round(3).assign(**percentages)

# %% tags=["remove-cell"]
quote(".0%", least=parts["rate / K"].min(), most=parts["rate / K"].max())

# %% [markdown]
# On the five pricing problems and on Yeast, the slower learning rate explains all of the
# gain, and what remains is next to nothing. Over all the sets its share runs from
# {glue:text}`least` to {glue:text}`most`.
#
# The two ends are the exceptions. On Scene the pseudo-labels do add something, perhaps
# because their noise delays overfitting. But early stopping gains more there. On TMC-500
# they cost something, and the slow DM is the better of the two.
#
# A loss is not what a shop cares about. Here is the reward, in percentage points of the
# oracle's, minus CST-RI's. A star marks a paired 95% interval that excludes 0.

# %%
differences(rows, "share", ["DM", *brakes], against="CST-RI", digits=1).T

# %% [markdown]
# The slow DM earns what CST-RI earns on pricing and Yeast, and more on Scene and TMC-500.
# The other two brakes are a little behind CST-RI on some pricing problems. So CST-RI is a
# good brake, and one that needs no held-out rows. We find little sign that it is more.
#
# ## Algorithm 1 as written
#
# So far CST has imputed at every step. The paper's text instead fits the log first, and then
# imputes once a round ({prf:ref}`self-training-rounds`). We run up to five rounds, each a
# twentieth of the full training length, with sampled and with soft labels.
#
# First, from a DM that was trained to the end:


# %%
def rounds(start):
    return [f"CST rounds, {labels}, {start}" for labels in ("random", "soft")]


def short(frame):
    return frame.rename(index=lambda name: name.split(", ")[1] + " labels").T


short(differences(rows, "soft_margin", rounds("converged"), against="DM"))

# %% [markdown]
# Then from an early-stopped one. Here each round also keeps its best epoch.

# %%
short(differences(rows, "soft_margin", rounds("early stop"), "DM, early stop"))

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Self-training in rounds against self-training at every step, with paired 95% intervals.", "name": "fig-controls-rounds"}}
labels = {
    name: name.replace("CST rounds", "CST")
    for name in rounds("converged") + rounds("early stop")
}
forest(
    rows.replace({"method": labels}),
    "soft_margin",
    list(labels.values()),
    "CST-RI",
    "Soft-margin loss minus CST-RI's",
)

# %% [markdown]
# Rounds do not rescue a teacher. From an overfitted DM, sampled labels make the loss worse
# still. Soft labels leave it where it was, since a model already agrees with its own
# predictions. From an early-stopped DM the rounds change next to nothing with either
# kind of label. The good results in the figure come from the early stop.
#
# These controls give a sufficient explanation of the paper's tables. They are not a record
# of what happened in its runs, whose code and training length we do not have.
#
# ## Exercises
#
# **Exercise 1.** Does the same story hold for the Hamming loss?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
differences(rows, "hamming", brakes, against="CST-RI").T

# %% [markdown]
# **Exercise 2.** How many rounds did the loop take before its predictions stopped moving? The
# cap is five.

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
taken = rows[rows["metric"] == "rounds"]
taken.groupby("method")["value"].mean().round(1).to_frame("mean rounds")
