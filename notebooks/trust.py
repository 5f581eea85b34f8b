# %% [markdown]
# (ch-trust)=
# # Can the answer be trusted?
#
# `analyze` reports a value and an interval. How often is the interval right? And do these
# learners work on real people?

# %% tags=["parameters", "hide-input"]
cheap_logs = 500  # in each world, with the logistic model
default_logs = 30  # and with SuperLearner
rows = 2000  # in each of those logs
seeds = [0, 1, 2, 3, 4]  # one for each split of the real trial
customers = None  # of the real trial; None is all
jobs = (
    None  # processes for the rows that must be computed; None is one for each core
)
profile = "paper"  # or "quick", a smoke test
recompute = False  # True ignores the stored rows
device = "cpu"
out = None  # a folder that keeps new rows; a temporary one by default

# %% tags=["experiment", "hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
from functools import partial
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import cst_lib as cst
from cst_lib.datasets.downloads import data_file
from cst_lib.datasets.offers import PRICES, offers
from cst_lib.features import Scaler
from cst_lib.learners.members.logistic import Logistic
from cst_lib.learners.members.views import ActionBasis, Cells
from cst_lib.plotting import BLACK, BLUE, RED, color
from cst_lib.presenting.chapter import Chapter
from cst_lib.presenting.prose import quote
from cst_lib.presenting.tables import mean

quick = {
    "cheap_logs": 2,
    "default_logs": 2,
    "rows": 300,
    "seeds": [0, 1],
    "customers": 2000,
}
book = Chapter("trust", globals(), quick)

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


# %% tags=["experiment"]
def world(price_matters, seed):
    table, revenue = offers(rows, seed, price_matters)
    context = table[["plan", "months", "usage"]]
    log = cst.Log(
        context, table["price"], table["bought"], actions=PRICES, payoff="revenue"
    )
    return SimpleNamespace(log=log, revenue=revenue)


def check_interval(model, problem, seed):
    result = cst.analyze(problem.log, model, random_state=seed)
    chosen = result.recommendations.to_numpy()[:, None] == PRICES
    return {
        "truth": problem.revenue[chosen].mean(),
        "value": result.value.value,
        "low": result.value.low,
        "high": result.value.high,
        "lift_low": result.lift_over_logged.low,
    }


# %% tags=["experiment", "hide-input"] mystnb={"code_prompt_show": "Show the cheap model", "code_prompt_hide": "Hide the cheap model"}
class CheapModel:
    """One logistic regression for each action."""

    def fit(self, log):
        self.encode, self.scale = log.encoder, Scaler.learn(log.features)
        cells = Cells(
            {"scaled": self.scale(log.features)}, log.action_index, log.class_index
        )
        self.model = Logistic(ActionBasis.unordered(len(log.actions))).fit(cells)
        return self

    def predict_proba(self, context):
        logits = self.model.logits({"scaled": self.scale(self.encode(context))})
        return expit(logits[..., None] * [-1, 1])


# %% [markdown]
# Here is one such test, on the first log of the first world.

# %%
pd.DataFrame([check_interval(CheapModel(), world(True, seed=0), seed=0)]).round(2)

# %% [markdown]
# The interval from `low` to `high` holds the truth, and the gain's interval starts above 0. One
# log proves little, so `compare` repeats the test. Its first row is the case above.

# %% tags=["experiment"]
worlds = {"offers": partial(world, True), "offers-null": partial(world, False)}
shared = {"store": book.cache("analyze-coverage"), "jobs": jobs}
cheap = {"Logistic": partial(check_interval, CheapModel())}
default = {"SuperLearner": partial(check_interval, cst.SuperLearner())}
logs = pd.concat(
    [
        cst.compare(cheap, worlds, range(cheap_logs), **shared),
        cst.compare(default, worlds, range(default_logs), **shared),
    ]
)

# %%
logs = logs.pivot_table("value", ["dataset", "method", "seed"], "metric")
logs.head(1).round(2)

# %%
logs["covered"] = (logs["low"] <= logs["truth"]) & (logs["truth"] <= logs["high"])
logs["gain claimed"] = logs["lift_low"] > 0

groups = logs.groupby(["dataset", "method"])
rates = groups[["covered", "gain claimed"]].mean()
rates.map("{:.1%}".format).assign(logs=groups.size())

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The 95% intervals of the first 100 logs in each world, less the true value. Red ones miss it.", "name": "fig-trust-intervals"}}
_, panels = plt.subplots(2, 1, figsize=(7, 4), sharex=True, sharey=True)
for axes, name in zip(panels, worlds, strict=True):
    first = logs.loc[name, "Logistic"].head(100)
    shades = np.where(first["covered"], BLUE, RED)
    axes.vlines(
        first.index,
        first["low"] - first["truth"],
        first["high"] - first["truth"],
        shades,
    )
    axes.axhline(0, color=BLACK, lw=1)
    axes.set(title=name, ylabel="Error in revenue")
axes.set_xlabel("Simulated log")
plt.show()

# %% tags=["remove-cell"]
if book.unchanged:
    quote(".0f", minutes=book.minutes("analyze-coverage"))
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
# show. The book comes with these rows, which take {glue:text}`minutes` minutes of one core.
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

# %% tags=["experiment"]
ARMS = ["Mens E-Mail", "No E-Mail", "Womens E-Mail"]
FEATURES = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]


def biased_trial(seed):
    trial = pd.read_csv(data_file("hillstrom.csv"), nrows=customers)
    rng = np.random.default_rng([seed, len(trial)])
    untouched = rng.permutation(len(trial)) % 2 == 0
    signs = [trial["recency"] <= 4, trial["history"] > 200, trial["newbie"] == 0]
    activity = sum(signs) + trial["mens"] * trial["womens"]
    direction = trial["segment"].map(dict(zip(ARMS, (-1, 1, 0), strict=True)))
    kept = rng.random(len(trial)) < 0.03 + 0.94 * expit(
        3 * direction * (activity - 1.5)
    )
    biased, fair = trial[kept & ~untouched], trial[untouched]
    return SimpleNamespace(
        log=cst.Log(biased[FEATURES], biased["segment"], biased["visit"]),
        test=cst.Log(
            fair[FEATURES],
            fair["segment"],
            fair["visit"],
            np.full(len(fair), 1 / 3),
        ),
    )


# %% [markdown]
# A policy's visit rate is estimated from the customers of the untouched half who happened to get
# the e-mail that it would have sent. We also try each e-mail for everybody. The whole takes about a
# minute of one core.


# %% tags=["experiment"]
def visits(test, chosen):
    rate = cst.estimate(test, chosen[:, None] == test.actions, "snips")
    return {"reward": rate.value, "margin": rate.high - rate.value}


def for_everybody(arm, problem):
    log, test = problem.log, problem.test
    return visits(test, np.full(len(test), arm)) | {
        "logged_rate": log.reward[log.action == arm].mean()
    }


def judge(problem, model):
    scores = visits(problem.test, model.recommend(problem.test.context))
    if hasattr(model, "predict_proba"):
        scores["soft_margin"] = -model.score(problem.test)
    return scores


learners = {
    "DM": cst.DirectMethod(),
    "CST-RI": cst.CST(),
    "SuperLearner": cst.SuperLearner(),
    "POEM": cst.POEM(max_iter=100),
}
models = {arm: partial(for_everybody, arm) for arm in ARMS} | learners
trial = cst.compare(
    models,
    {"hillstrom": biased_trial},
    seeds,
    measure=judge,
    store=book.cache("analyze-hillstrom"),
    jobs=jobs,
    device=device,
)

# %% tags=["hide-input"]
views = {"in the biased log": "logged_rate", "in the trial": "reward"}
pd.concat(
    {name: cst.table(trial, m, ARMS) for name, m in views.items()}, axis=1
).droplevel(1, axis=1)

# %% [markdown]
# These are visit rates. The bias works: in the log the e-mails seem to do little, and the best
# one no longer looks best. Can the learners see through it?

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The visit rate that each policy would have in the untouched half: the mean of five splits. A bar is the 95% interval of a single split, since the splits share their customers.", "name": "fig-trust-hillstrom"}}
_, axes = plt.subplots()
for name in [*ARMS, *learners]:
    rate, spread = (100 * mean(trial, m, name) for m in ("reward", "margin"))
    axes.errorbar(rate, name, xerr=spread, fmt="o", color=color(name))
axes.set(xlabel="Visits for 100 customers")
axes.invert_yaxis()
plt.show()

# %%
results = {
    "visit rate": cst.table(trial, "reward", learners),
    "minus men's e-mail for all": cst.differences(
        trial, "reward", learners, ARMS[0]
    ),
    "cross-entropy": cst.table(trial, "soft_margin", learners),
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
