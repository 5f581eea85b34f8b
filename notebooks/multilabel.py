# %% [markdown]
# (ch-multilabel)=
# # Multi-label data
#
# Does CST's lead hold on real features?
#
# A real log has no counterfactual outcomes to test against. So the paper makes a log out of
# fully labelled data, and keeps the labels for the test. This chapter does the same, for
# the paper's Tables 4 to 6 and 9.

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import pandas as pd

from cst_lib.datasets.multilabel import MULTILABEL
from cst_lib.plotting import use_style
from cst_lib.presenting.chapter import Sweeps, published
from cst_lib.presenting.plots import beside_paper, curves
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import (
    NAMES,
    STANDS_FOR,
    by_step,
    differences,
    mean,
    table,
)

use_style()
sweeps, paper = Sweeps(profile, recompute, device, out), published("cst")

# %% [markdown]
# ## From labels to a log
#
# Yeast gives the functions of genes {cite:p}`yeast`, Scene the contents of photographs
# {cite:p}`scene`, and TMC the problems in aviation safety reports. Each row has several
# labels.
#
# An action is a label. The outcome is 1 if the label applies. The logger is a weak
# classifier, fitted on 5% of the training rows, and picks one label in proportion to its
# scores. The learners see only that label's outcome, and are not told the propensities.
#
# Our loader checks each file against the counts below. This is the paper's Table 9.

# %% tags=["hide-input"]
sizes = {}
for name in ("yeast", "scene", "tmc-500"):
    theirs = paper[
        (paper["table"] == 9) & (paper["dataset"] == STANDS_FOR.get(name, name))
    ]
    sizes[NAMES[name], "ours"] = {
        m: getattr(MULTILABEL[name], m) for m in theirs["metric"]
    }
    sizes[NAMES[name], "paper"] = (
        theirs.set_index("metric")["value"].astype(int).to_dict()
    )
pd.DataFrame(sizes).T

# %% [markdown]
# **TMC-500 is a stand-in.** It has the paper's documents, labels and split, but only 500
# selected words. Its numbers need not match the paper's TMC, which we print beside them
# for orientation. `cst run cst-multilabel --dataset tmc` runs the original.

# %%
rows = sweeps.load("cst-multilabel")
models = ["DM", "UDM", "HSIC", "CST-RI", "CST-AI", "No context"]

# %% [markdown]
# ## Table 4: Hamming loss
#
# Cells show the mean of five seeds and its standard error. The paper's cell for CST-AI on
# Scene is above 1, which a share cannot be. It repeats the cell of Table 5, and the plot
# leaves it out.

# %%
table(rows, "hamming", models, paper=paper)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The paper's Table 4 beside ours, with one standard error.", "name": "fig-multilabel-hamming"}}
possible = paper[(paper["metric"] != "hamming") | (paper["value"] <= 1)]
beside_paper(rows, possible, "hamming", models, "Hamming loss")

# %% [markdown]
# Here are the differences from CST-RI, paired by seed, with half the width of their 95%
# intervals. A star marks an interval that excludes 0.

# %%
differences(rows, "hamming", models, against="CST-RI")

# %% [markdown]
# This table does not reproduce. The paper has CST-RI ahead of DM on all three sets. We find
# it ahead on Yeast alone, and there within noise and no better than ignoring the context.
# Our DM makes far fewer mistakes than the paper's on Yeast and Scene.
#
# ## Table 5: soft-margin loss

# %%
table(rows, "soft_margin", models, paper=paper)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The paper's Table 5 beside ours, with one standard error. The axis is logarithmic.", "name": "fig-multilabel-soft-margin"}}
beside_paper(rows, paper, "soft_margin", models, "Soft-margin loss", log=True)

# %%
differences(rows, "soft_margin", models, against="CST-RI")

# %% [markdown]
# This one does, in its main claim. CST-RI has the lowest loss on each set, and DM is far
# behind. As on pricing, CST-RI's strength is that it is slow to grow overconfident.
#
# ## Table 6: reward
#
# The reward is the number of test rows whose recommended label is true. The oracle knows the
# labels.

# %%
earners = [*models[:3], "BanditNet", *models[3:], "Oracle"]
table(rows, "reward", earners, digits=0, paper=paper)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The paper's Table 6 beside ours, with one standard error.", "name": "fig-multilabel-reward"}}
beside_paper(rows, paper, "reward", earners, "Test rows with a true recommendation")

# %%
differences(rows, "reward", earners[:-1], against="CST-RI", digits=0)

# %% tags=["remove-cell"]
quote(".0f", constant=mean(rows, "reward", "No context", "yeast"))

# %% [markdown]
# On Yeast, always naming the same label earns {glue:text}`constant`. That is more than
# any entry in the paper's table, and no learner in ours beats it. On Scene and TMC-500,
# DM and UDM earn more than CST-RI on average. The paper has it the other way round.
# BanditNet's standard error of 0 on TMC-500 is a sign that it names one label for every
# row.
#
# ## Why the differences?
#
# **Training length.** The paper gives no number of epochs. We use 200, and 50 on TMC, for
# every method. The curves show how much hangs on that choice.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Training loss, with 95% intervals over seeds. Compare the paper's Figures 8 to 11.", "name": "fig-multilabel-training"}}
curves(rows, "training_loss", ["DM", "CST-RI"], "Epoch", "Training loss")

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Soft-margin loss on the test set during training, with 95% intervals. Both axes are logarithmic.", "name": "fig-multilabel-test"}}
curves(rows, "test_loss", ["DM", "CST-RI"], "Epoch", "Test loss", log="xy")

# %% tags=["hide-input"]
ends = {
    (name, kind): by_step(
        rows[rows["dataset"] == name], f"{kind}_loss", ["DM", "CST-RI"], 2
    )
    for name in rows["dataset"].unique()
    for kind in ("training", "test")
}
pd.concat(
    {
        key: frame.astype(float).apply(
            lambda c: pd.Series(
                {"first": c.iloc[0], "lowest": c.min(), "last": c.iloc[-1]}
            ),
            axis=1,
        )
        for key, frame in ends.items()
    }
).droplevel(0).swaplevel(0, 1).sort_index()

# %% [markdown]
# DM's test loss is still climbing when we stop. On Scene, CST-RI has begun to overfit
# too, and on TMC-500 it is still far from DM's best. Longer training would move DM
# towards the paper's much larger losses. We did not lengthen the runs to match, since
# that would be choosing a setting by its test results.
#
# **HSIC's weight.** On all three sets our HSIC is hard to tell from No context. On Scene the
# paper's is much the same, but on TMC it is one of the best. Is our kernel to blame, or the
# validation? We fixed the weight, and tried both kernels on two seeds.

# %%
fixed = sweeps.load("cst-hsic")
names = sorted(
    set(fixed["method"]), key=lambda name: (name[6], float(name.split()[-1]))
)
pd.concat(
    {m: table(fixed, m, names, 2) for m in ("hamming", "soft_margin")}, axis=1
)

# %% [markdown]
# No kernel or weight comes near the paper's TMC result. With a light weight HSIC behaves
# much like DM: it makes fewer mistakes, but is overconfident. Validation by cross-entropy
# prefers a model that knows nothing to one that is overconfident, and so picks a heavy
# weight. The paper suspects its validation too, for its own result on Scene.
#
# ## Exercises
#
# **Exercise 1.** No context is wrong in nearly half of Scene's cells, though only one label
# in six applies. Why?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
print(f"Hamming loss: {mean(rows, 'hamming', 'No context', 'scene'):.2f}")
print("The logger picks labels that probably apply, so logged success rates are")
print("far above the true ones. It is the first trap of the first chapter.")

# %% [markdown]
# **Exercise 2.** Which weights and baselines did validation pick?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
picked = rows[rows["metric"] == "chosen"]
picked.pivot_table(index=["method", "dataset"], columns="seed", values="value")
