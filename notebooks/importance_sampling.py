# %% [markdown]
# (ch-importance-sampling)=
# # Weighing the log
#
# Can we tell what a new policy would earn without any model of the outcome?
#
# We can, if we know how likely each logged action was. The price is variance. This chapter
# builds the estimator, shows where its variance comes from, and tests when its confidence
# interval can be believed.

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cst_lib as cst
from cst_lib.plotting import BLACK, color, use_style
from cst_lib.presenting.prose import quote

use_style()
rng = np.random.default_rng(0)

# %% [markdown]
# ## The idea
#
# Let $p_i = \pi_0(a_i \mid x_i)$ be the chance that the logger gave to the action it took.
# This is the *propensity*. A new policy $\pi$ would have taken that action $w_i$ times as
# often, so we count the row $w_i$ times:
#
# $$
# w_i = \frac{\pi(a_i \mid x_i)}{p_i}, \qquad
# \hat V_{\text{IPS}} = \frac1N \sum_{i=1}^N w_i\, r_i .
# $$ (eq-ips)
#
# This is *inverse propensity scoring* (IPS). It is unbiased, since for each context
# $\sum_a \pi_0(a \mid x) \frac{\pi(a \mid x)}{\pi_0(a \mid x)} r(x, a) = \sum_a \pi(a \mid x)\, r(x, a)$.
#
# Here is the smallest useful example. There is one context. Action `a` was logged nine
# times and paid 0.8. Action `b` was logged once and paid 0.9.

# %%
action = np.array(["a"] * 9 + ["b"])
payoff = np.where(action == "a", 0.8, 0.9)
propensity = np.where(action == "a", 0.9, 0.1)

for always in ("a", "b"):
    terms = (action == always) / propensity * payoff
    error = terms.std(ddof=1) / np.sqrt(len(terms))
    print(f"always {always}: {terms.mean():.2f}, standard error {error:.2f}")

# %% [markdown]
# IPS prefers `b`. But that estimate rests on one row, and its standard error is as large as
# itself. Unlike in supervised learning, two policies judged on the same data can be known
# with very different precision. That observation is the root of Counterfactual Risk
# Minimization {cite:p}`poemslides`.
#
# ```{note}
# The slides make this point with a four-row log that cannot exist: it gives two actions a
# probability of 0.9 each in one context. Our example makes the same point soundly.
# ```
#
# ## Seven estimators, one formula
#
# Suppose we also have a model $\hat r(x, a)$ of the payoff. We can start from its answer,
# and use the weights only to correct its errors {cite:p}`dudik2014`:
#
# $$
# \hat V = \frac1N \sum_{i=1}^N \Big[ \sum_a \pi(a \mid x_i)\, \hat r(x_i, a)
# + g(w_i) \big(r_i - \hat r(x_i, a_i)\big) \Big].
# $$ (eq-doubly-robust)
#
# | `method` | Model | $g(w)$ | Trade |
# |---|---|---|---|
# | `"dm"` | yes | $0$ | Least variance, all of the model's bias |
# | `"ips"` | no | $w$, or $\min(w, t)$ | Unbiased, unless clipped |
# | `"snips"` | no | $w / \bar w$ | A little bias, for less variance |
# | `"dr"` | yes | $w$ | Right if the model or the propensities are |
# | `"sndr"` | yes | $w / \bar w$ | The same, self-normalised |
# | `"switch"` | yes | $w$ if $w \le t$, else $0$ | Trusts the model on rare rows |
# | `"shrink"` | yes | $t w / (w^2 + t)$ | A smooth switch |
#
# We try them in a world with two kinds of customer and two actions. The new policy gives
# each kind the action that the logger chose only with probability `rare`. The model is
# deliberately too gloomy.

# %%
CHANCE = np.array([[0.6, 0.8], [0.7, 0.4]])  # (kind, action)
TRUTH = (0.8 + 0.7) / 2


def simulate(rare, rows=500):
    kind = rng.integers(2, size=rows)
    matches = rng.random(rows) < rare
    action = np.where(matches, 1 - kind, kind)
    outcome = rng.random(rows) < CHANCE[kind, action]
    propensity = np.where(matches, rare, 1 - rare)
    log = cst.Log(kind, action, outcome, propensity, actions=[0, 1])
    return log, np.eye(2)[1 - kind], CHANCE[kind] - 0.15


# %%
methods = ["dm", "ips", "snips", "dr", "sndr", "switch", "shrink"]
values = []
for _ in range(200):
    log, policy, predicted = simulate(rare=0.2)
    values.append(
        {m: cst.estimate(log, policy, m, predicted).value for m in methods}
    )
errors = pd.DataFrame(values) - TRUTH
errors.agg(["mean", "std"]).set_axis(["bias", "spread"]).round(3)

# %% [markdown]
# Over 200 logs, the direct method repeats the model's error every time. The others centre
# near the truth. IPS spreads most, because it also feels how many rows happened to match.
#
# On a single log, `estimate` gives a 95% interval and the *effective sample size*,
# $(\sum w_i)^2 / \sum w_i^2$. That counts the rows which really inform the estimate.

# %%
found = {m: vars(cst.estimate(log, policy, m, predicted)) for m in ("dr", "dm")}
pd.DataFrame(found).T.drop(columns="note").astype(float).round(2)

# %% [markdown]
# The direct method has no interval, on purpose. The spread of a model's predictions says
# nothing about how wrong the model is, so an interval built from it would be false comfort.
#
# ## When do the intervals hold?
#
# A 95% interval should cover the truth in 95% of logs. We check, while the policy's actions
# become rarer in the log and the weights grow heavy. A log that gets no interval counts as
# a miss.


# %%
def coverage(rare, logs=600):
    ends = []
    for _ in range(logs):
        log, policy, predicted = simulate(rare)
        found = [cst.estimate(log, policy, m, predicted) for m in COMPARED]
        ends.append([(e.low, e.high) for e in found])
    low, high = np.transpose(ends)
    hits = ((low <= TRUTH) & (high >= TRUTH)).mean(axis=1)
    return pd.Series([*hits, np.isnan(low).mean()], [*COMPARED, "no interval"])


COMPARED = ["ips", "snips", "dr"]
with warnings.catch_warnings(action="ignore", category=cst.LogWarning):
    covered = pd.DataFrame({w: coverage(1 / w) for w in (2, 5, 15, 50, 150)}).T
covered.rename_axis("weight").round(2)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "How often the 95% interval holds the truth, in 600 logs of 500 rows. The bars show the 95% range of that share.", "name": "fig-importance-sampling-coverage"}}
_, axes = plt.subplots()
for shift, method in zip((0.95, 1, 1.05), COMPARED, strict=True):
    share, name = covered[method], method.upper()
    error = 1.96 * np.sqrt(share * (1 - share) / 600)
    axes.errorbar(
        covered.index * shift, share, error, fmt="o-", color=color(name), label=name
    )
axes.axhline(0.95, ls="--", color=BLACK, lw=1)
axes.set(xscale="log", xlabel="Weight of a matching row", ylabel="Coverage")
axes.set_xticks(covered.index, covered.index)
axes.minorticks_off()
axes.legend()
plt.show()

# %% tags=["remove-cell"]
hits, silent = covered[COMPARED], covered["no interval"].iloc[-1]
quote(".0%", worst=hits.iloc[-1].min(), light=hits.iloc[0].mean(), silent=silent)

# %% [markdown]
# With light weights the coverage is {glue:text}`light`. At the heavy end only about three rows match
# the policy, and it falls as low as {glue:text}`worst`. SNIPS suffers most. An interval comes from the spread
# among the matching rows, and so few rows often agree by chance. `estimate` gives none when two or three
# rows carry it, which here is so for {glue:text}`silent` of the estimates.
#
# So read an interval together with its effective sample size. `estimate` warns when that is
# both under 50 and under a tenth of the rows. We silenced those warnings above.
#
# ## Exercises
#
# **Exercise 1.** Add 100 to every payoff. The true value rises by exactly 100. Do IPS and
# SNIPS?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
log, policy, _ = simulate(rare=0.2)
richer = cst.Log(
    log.context,
    log.action,
    log.outcome,
    log.propensity,
    payoff=lambda a, y: y + 100,
)
for method in ("ips", "snips"):
    rise = (
        cst.estimate(richer, policy, method).value
        - cst.estimate(log, policy, method).value
    )
    print(f"{method:6} rises by {rise:.2f}")
print("IPS is off by 100 times the amount by which the mean weight misses 1.")

# %% [markdown]
# **Exercise 2.** Clip the weights at 3. What happens to the estimate, and to its interval?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
for threshold in (None, 3):
    e = cst.estimate(log, policy, "ips", threshold=threshold)
    print(f"clip {threshold}: {e.value:.2f} ({e.low:.2f} to {e.high:.2f})")
print(e.note.replace(", so", ",\nso"))
