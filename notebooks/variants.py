# %% [markdown]
# (ch-variants)=
# # Other teachers, other learners
#
# A later version of the CST paper changes the method {cite:p}`gao2022`. And both versions say
# that CST is not tied to neural networks. Do these variants improve on the model that they
# start from?

# %% tags=["parameters", "remove-cell"]
profile = "paper"  # or "quick"
recompute = False  # rerun the sweeps in place of reading their stored rows
device = "cpu"
out = None  # a folder for recomputed rows; a temporary one by default

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import cst_lib as cst
from cst_lib.datasets.pricing import pricing
from cst_lib.experiments.metrics import score
from cst_lib.plotting import use_style
from cst_lib.presenting.chapter import Sweeps
from cst_lib.presenting.plots import beside_paper
from cst_lib.presenting.tables import differences, table, with_share

use_style()
sweeps = Sweeps(profile, recompute, device, out)

# %% [markdown]
# ## The AAAI version
#
# We know this version second-hand, from notes on its public code. A frozen *teacher* gives
# hard labels to the unseen cells, and a fresh student learns them. That is done twice. The
# teacher may be DM, HSIC or UDM.
#
# It also adds a *consistency loss*. For each row it finds the small step $d$ in context that
# changes the predictions most, and penalises the change:
#
# $$
# \frac{1}{K - 1} \sum_{a \ne a_i} \operatorname{KL}\big(f(x_i, a) \,\Vert\, f(x_i + d, a)\big),
# \qquad \lVert d \rVert = 1 .
# $$
#
# Three power iterations find $d$. Unlike a pseudo-label, this term brings a real assumption:
# that similar customers behave alike. In the library it is
#
# ```python
# cst.CST("argmax", teacher="dm", consistency="auto", max_rounds=2)
# ```
#
# With `"auto"`, the weight is one of 0.01, 0.1, 1 and 10, chosen on held-out logged rows.
# Every network in this chapter uses the library's default training, with scaled features and
# early stopping. So the teachers are not the overfitted ones of the paper's tables.

# %%
rows = with_share(sweeps.load("cst-variants"))
students = {"DM": "CST from DM", "HSIC": "CST from HSIC", "UDM": "CST from UDM"}
networks = [
    *(name for pair in students.items() for name in pair),
    "CST + consistency",
]
table(rows, "soft_margin", networks)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Soft-margin loss of each teacher and its student, with one standard error over five seeds. The student with the consistency loss is taught by DM.", "name": "fig-variants-teachers"}}
beside_paper(rows, None, "soft_margin", networks, "Soft-margin loss")

# %% [markdown]
# Here is each student minus its teacher, paired by seed, with half the width of the 95%
# interval.


# %% tags=["hide-input"]
def against_teachers(pairs):
    return pd.concat(
        {
            metric: pd.concat(
                differences(rows, metric, [student], teacher)
                for teacher, student in pairs
            )
            for metric in ("soft_margin", "hamming")
        }
    ).rename_axis(columns=None)


against_teachers([*students.items(), ("DM", "CST + consistency")])

# %% [markdown]
# No student clearly beats its teacher. On pricing they are all worse. A hard label turns a
# chance of 0.3 into a certain failure, and the student learns that certainty. The choice
# of teacher hardly matters.
#
# The consistency loss wins back part of the damage on pricing, and on Scene it ends a little
# ahead of its teacher, within noise. So of the two new ingredients, it is the useful one.
# This is our version on our problems, and not a reproduction of the AAAI tables.
#
# ## Any classifier
#
# `CST(estimator=...)` wraps a scikit-learn classifier. The classifier sees the features and
# the one-hot action. With `max_rounds=0` it is fitted to the log alone, which is the direct
# method.

# %%
problem = pricing("D2", seed=0, test_rows=1000)
for rounds in (0, 1, 3):
    base = LogisticRegression(tol=1e-6, max_iter=1000)
    model = cst.CST(estimator=base, max_rounds=rounds, tol=0, random_state=0)
    loss = score(problem, model.fit(problem.log))["soft_margin"]
    print(f"{rounds} rounds: soft-margin loss {loss:.2f}")

# %% [markdown]
# Over five seeds, with logistic regression and with shallow boosted trees, three rounds of
# random imputation change the losses by:

# %% tags=["hide-input"]
against_teachers(
    [(f"DM, {base}", f"CST, {base}") for base in ("logistic", "trees")]
)

# %% [markdown]
# So CST does run around other classifiers. But it does not improve these two.
# They are regularised already, and a label drawn from their own predictions adds noise and
# no information.
#
# ## Exercises
#
# **Exercise 1.** Which consistency weights did the logged rows choose?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
picked = rows.query("method == 'CST + consistency' and metric == 'chosen'")
picked.pivot_table(index="dataset", columns="seed", values="value")

# %% [markdown]
# **Exercise 2.** An unpenalised logistic regression has zero gradient on the log. Its own soft
# labels add zero gradient. So what does a round of soft imputation do? Check.

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
base = LogisticRegression(C=1e9, tol=1e-9, max_iter=5000)
before, after = (
    cst.CST("soft", estimator=base, max_rounds=rounds)
    .fit(problem.log)
    .predict_proba(problem.test_context)
    for rounds in (0, 1)
)
print("Nothing changes:", np.abs(after - before).max() < 1e-3)
