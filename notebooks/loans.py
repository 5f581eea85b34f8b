# %% [markdown]
# (ch-loans)=
# # A real price experiment
#
# Simulated customers behave as their author wishes. What does `analyze` make of real ones?
#
# A South African lender mailed loan offers to its former clients, and drew each letter's monthly
# interest rate at random {cite:p}`karlan2008credit`. The authors published the table under the licence
# CC BY 4.0. We take it from the raw file to a rule, and ask which rate would have brought in the most
# interest, and whether that depends on the client.
#
# These are costly loans to poor borrowers: the rates are for a *month*. We use them because real price
# experiments are seldom public. That a rate earns the most does not make it right to charge it.

# %% tags=["parameters", "hide-input"]
edges = [3, 5.5, 7.75, 9.75, 14.75]  # of the bins of the monthly rate, in percent
seeds = [0, 1, 2]  # each draws other folds
rows = None  # a random sample of the letters; None is all
jobs = None  # processes for missing rows; None is one for each core
profile = "paper"  # or "quick", a smoke test
recompute = False  # True ignores the stored rows
device = "cpu"
out = None  # a folder that keeps new rows; a temporary one by default

# %% tags=["experiment", "hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import matplotlib.pyplot as plt
import pandas as pd

import cst_lib as cst
from cst_lib.datasets.downloads import data_file
from cst_lib.plotting import BLUE, ORANGE
from cst_lib.presenting.chapter import Chapter
from cst_lib.presenting.prose import quote

book = Chapter("loans", globals(), {"seeds": [0], "rows": 1500})

# %% [markdown]
# ## Four decisions before any model
#
# **The outcome** is `grossinterest`, the gross interest on the loan, and 0 for a client who did not
# borrow. It is an amount, with many zeros and a long tail, so the default model splits it in two: the
# chance of borrowing, and the mean interest of those who do. It ignores defaults, so it is not profit.
#
# **The features** must be chosen by hand. Many columns were filled in after the letter went out, such as
# the size of the loan, and others restate the rate. Either kind would ruin the analysis. We also leave
# out sex, age, marriage, schooling and province, since no price should rest on them, though other columns
# may still stand in for them. What remains is the client's history with the lender, and two credit scores.
# `risk` and `wave` are essential. The rate was random only *within* each risk class and mailing, and risky
# clients got higher rates, so these two columns hold all the confounding that there is.
#
# **The action** takes dozens of values, too many to compare one by one. We cut it into four bins. The
# inner edges 7.75 and 9.75 are the highest rates that the two later mailings offered to clients of low
# and of medium risk. A bin is named by its mean, and choosing it means drawing a rate from it as the
# lender did. Some clients were later given a lower rate than their letter's. Our action is the letter's.
#
# **The unit** is the branch. Clients of one branch share its staff and its neighbourhood, so their rows
# are not independent. With `group`, a branch stays in one fold, and the intervals count branches.

# %% tags=["experiment"]
FEATURES = ["risk", "wave", "dormancy", "trcount", "lastamount", "lastterm"]
FEATURES += ["itcscore", "appscore"]


def loans(seed):
    table = pd.read_stata(data_file("kz_demandelasts_aer08.dta"))
    return cst.read_log(
        table if rows is None else table.sample(rows, random_state=0),
        action="offer4",
        outcome="grossinterest",
        features=FEATURES,
        group="branchuse",
        bins=edges,
    )


# %% [markdown]
# The analysis is the same call as in {ref}`ch-own-log`. The function below makes it, and keeps the numbers
# that we shall discuss. The book comes with them, so you need the data only to change something.


# %% tags=["experiment"]
def findings(log, seed):
    result = cst.analyze(log, random_state=seed)
    kept = {"letters": len(log), "branches": log.group_index.max() + 1}
    kept |= {"logged": log.reward.mean(), "borrowed": (log.reward > 0).mean()}
    kept |= {"best single": result.best_single_action}
    kept["mean"] = pd.Series(log.reward).groupby(log.action).mean()
    for risk, shares in pd.crosstab(log.context["risk"], log.action).iterrows():
        kept[f"risk {risk}"] = shares
    for end in ("value", "low", "high"):
        kept[f"all {end}"] = result.actions[end]
        for name, policy in {"model": result, "rule": result.rule}.items():
            kept[f"{name}, logged, {end}"] = getattr(policy.lift_over_logged, end)
            kept[f"{name}, single, {end}"] = getattr(
                policy.lift_over_best_single, end
            )
    return kept | {line: n for n, line in enumerate(str(result.rule).splitlines())}


def by_risk(log):
    return (
        pd.Series(log.reward)
        .groupby(log.context["risk"].to_numpy())
        .mean()
        .to_dict()
    )


found = cst.compare(
    {"analyze": findings, "averages": by_risk},
    {"loans": loans},
    seeds,
    store=book.cache("analyze-loans"),
    jobs=jobs,
)

# %% tags=["hide-input"]
first = found[found["seed"] == seeds[0]]
by_rate = first.dropna(subset="step").pivot(
    index="step", columns="metric", values="value"
)
by_rate = by_rate.rename_axis(index="rate", columns=None)
if by_rate.empty:  # the file is missing
    by_rate = by_rate.reindex(columns=["mean", "all value", "all low", "all high"])
facts = found[found["step"].isna()].pivot(
    index="seed", columns="metric", values="value"
)
by_rate.filter(like="risk").astype(int)

# %% tags=["remove-cell"]
if book.unchanged:
    fact = facts.iloc[0]
    quote(",.0f", letters=fact["letters"], branches=fact["branches"])
    quote(".0f", minutes=book.minutes("analyze-loans"), logged=fact["logged"])
    quote(".0f", low_risk=fact["LOW"], high_risk=fact["HIGH"])
    quote(".0%", borrowed=fact["borrowed"])
    quote(
        ".2f",
        best=fact["best single"],
        lowest=by_rate.index[0],
        top=by_rate.index[-1],
    )
    quote(".0f", best_raw=by_rate.at[fact["best single"], "mean"])
    quote(".0f", best_value=by_rate.at[fact["best single"], "all value"])
    quote(".0f", lowest_value=by_rate["all value"].iloc[0])
    gains = facts["rule, logged, value"] / facts["logged"]
    quote(".0%", least_gain=gains.min(), most_gain=gains.max())
    quote("", clear=(facts["rule, logged, low"] > 0).sum(), splits=len(facts))

# %% [markdown]
# The log has {glue:text}`letters` letters from {glue:text}`branches` branches, and {glue:text}`borrowed`
# of them led to a loan. The table counts the letters by rate and risk class. It shows the confounding at a
# glance: the two upper bins went almost only to the riskier clients. It also shows what the log cannot
# answer, since hardly any client of low risk saw those rates.
#
# ## One rate for all
#
# {numref}`fig-loans-rates` compares the log's plain averages with the estimates of what each rate would earn
# if everybody were offered it.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Interest for each letter, by bin of the monthly rate: the log's own average, and the estimate for offering that bin to all, with its 95% interval.", "name": "fig-loans-rates"}}
_, axes = plt.subplots()
axes.plot(by_rate["mean"], "o--", color=ORANGE, label="Average in the log")
axes.plot(by_rate["all value"], "s", color=BLUE, label="Estimate for all clients")
axes.vlines(by_rate.index, by_rate["all low"], by_rate["all high"], BLUE)
axes.set(xlabel="Monthly rate (%)", ylabel="Interest for each letter (rand)")
axes.set(xticks=by_rate.index, ylim=0)
axes.legend(loc="upper left")
plt.show()

# %% tags=["hide-input"]
by_rate[["mean", "all value", "all low", "all high"]].round(1).set_axis(
    ["average in the log", "estimate for all", "low", "high"], axis=1
)

# %% [markdown]
# Read naively, the log says that a rate of {glue:text}`best`% earns {glue:text}`best_raw` rand a letter, and
# that higher rates are ruinous. Much of that is a matter of who got the letter. A letter to a client of low
# risk brought {glue:text}`low_risk` rand, against {glue:text}`high_risk` for one of high risk, and the first
# kind are crowded into the lower bins. Offered to all, that rate would earn
# about {glue:text}`best_value` rand. That is still clearly more than the {glue:text}`lowest_value` of the lowest
# rate: a cheap offer wins too few new borrowers to pay for itself.
#
# The two upper bins have very wide intervals. A few dozen letters must stand for all the clients of low risk,
# who bring in the largest amounts, so each of those letters gets an enormous weight. These two estimates also move a
# long way from seed to seed, and the note in `result.actions` says that they rest partly on the model. The log
# cannot say what a high rate for everybody would earn.
#
# ## A rate for each client
#
# `analyze` recommends among the rates that clients like this one were really offered. Here is its rule.

# %% tags=["hide-input"]
lines = first[first["metric"].str.contains("offer4 =")].sort_values("value")
print(*lines["metric"], sep="\n")

# %% [markdown]
# The rule charges the most to the clients of high risk whose last loan was small. Before anybody acts on
# that, we should ask whether it gains anything. The table gives the gain in rand for each letter, over the
# lender's own random rates and over the best single rate. Each seed deals the branches into other folds.

# %% tags=["hide-input"]
interval = "{:.1f} ({:.1f} to {:.1f})".format
pd.DataFrame(
    {
        (policy, f"over {rival}"): map(
            interval,
            *(
                facts.reindex(columns=[f"{policy}, {rival}, {end}"]).squeeze(axis=1)
                for end in ("value", "low", "high")
            ),
        )
        for policy in ("rule", "model")
        for rival in ("logged", "single")
    },
    facts.index,
)

# %% [markdown]
# The lender earned {glue:text}`logged` rand a letter, and the rule would add {glue:text}`least_gain` to
# {glue:text}`most_gain`, depending on the folds. Its interval lies above 0 for {glue:text}`clear` of the
# {glue:text}`splits` seeds. So the gain is at the edge of what this log can show, and to report only the
# luckiest seed would be cheating. Over the single rate of {glue:text}`best`%, no seed shows a clear gain, for
# the rule or for the full model.
#
# The conclusion is modest. Rates at the bottom of the range give interest away. Beyond that, even a randomised
# experiment of this size does not show that a rate for each client beats one rate for all, because few
# clients borrow and the amounts vary so much. That is a useful thing to learn before charging the riskiest
# clients the most, and all the more since the outcome leaves out the loans that were never repaid.
#
# The book comes with these rows, which take {glue:text}`minutes` minutes of one core.
#
# ## Exercises
#
# **Exercise 1.** Suppose that `risk` were left out of the features. Which way would the estimate for the highest
# bin move, and would any warning appear?
#
# ```{dropdown} Solution
# It would move down, towards the log's own average. That bin went to risky clients, who borrow less at any rate,
# and their reluctance would be put down to the price. The credit scores and the loan history would repair part of
# the damage, since they are related to risk. No warning need appear: a confounder that is missing from the table
# leaves no trace in it. Here we know that `risk` matters only because the authors describe their design.
# ```
#
# **Exercise 2.** Suppose that the lender's money costs it 4% a month. Why would `unit_cost=4` be the wrong way to
# say so, and what would be right?
#
# ```{dropdown} Solution
# `unit_cost` makes the payoff (action − cost) × outcome, which suits an outcome that counts sales. Our outcome
# already contains the rate, since it is the rate times the amount and the term. Divide `grossinterest` by `offer4`
# to get a quantity that is free of the rate, make that the outcome, and then pass `unit_cost=4`. Low rates then earn
# next to nothing, so expect the best rate to rise.
# ```
