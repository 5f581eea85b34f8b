# %% [markdown]
# (ch-logged-feedback)=
# # What a log hides
#
# A shop has offered each customer one price and noted who bought. What price should
# the next customer get?
#
# To answer, we must know what each price would have done. The log shows one of them.
# This chapter builds a small log, and shows two ways in which it misleads.

# %% tags=["parameters", "hide-input"]
device = "cpu"

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import cst_lib as cst
from cst_lib.plotting import BLACK, BLUE, GREY, color, use_style

use_style()
rng = np.random.default_rng(0)

# %% [markdown]
# ## A shop that we can see through
#
# Each customer has one feature, a keenness between 0 and 1. That is the *context*. The
# *action* is one of three prices, and the *outcome* is a sale or none. We made this shop
# up, so we know the true chance of a sale at every price.
#
# The staff are sensible. They mostly charge keen customers more. Their habit is the
# *logging policy*.

# %%
prices = np.array([4, 6, 8])


def true_chance(keenness):
    in_the_market = 0.1 + 0.85 * expit(14 * (keenness - 0.5))
    return in_the_market[:, None] * [0.95, 0.75, 0.52]


keenness = rng.random(600)
habit = softmax(-30 * (keenness[:, None] - [0.2, 0.5, 0.8]) ** 2, axis=1)
offered = np.array([rng.choice(3, p=row) for row in habit])
would_buy = rng.random((600, 3)) < true_chance(keenness)
bought = would_buy[np.arange(600), offered]

log = cst.Log(keenness, prices[offered], bought, payoff="revenue")
log

# %% [markdown]
# `would_buy` has an outcome for every customer and price. The log keeps one in each row.
# The others are *counterfactual*, and this kind of data is called *bandit feedback*.
#
# ## The first trap: averages
#
# The plainest summary is the share of sales at each price. Beside it we put the share
# that the price would get if everybody were offered it.

# %%
rates = pd.DataFrame(
    {
        "in the log": [bought[offered == k].mean() for k in range(3)],
        "if offered to all": would_buy.mean(axis=0),
    },
    index=pd.Index(prices, name="price"),
)
rates.round(2)

# %% [markdown]
# In the log, higher prices sell *better*. In truth they sell worse. The high price went
# to the people who were keenest to buy, so the averages compare customers
# and not prices.
#
# ## The second trap: a model
#
# The cure is to compare like with like. Fit a model of the outcome given both context and
# action, and ask it about every price. This is the **direct method** (DM).

# %%
training = cst.Training.paper(
    epochs=150, learning_rate=0.1, hidden=(32,), device=device
)
model = cst.DirectMethod(training=training, random_state=0).fit(log)

error = np.abs(model.predict_proba(keenness)[:, :, 1] - true_chance(keenness))
logged = offered[:, None] == np.arange(3)
print(f"mean error at the logged prices: {error[logged].mean():.2f}")
print(f"mean error at the other prices:  {error[~logged].mean():.2f}")

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The direct method's chance of a sale (orange) against the truth (dashed). The ticks are the logged customers: buyers at the top, the others at the bottom.", "name": "fig-logged-feedback-curves"}}
grid = np.linspace(0, 1, 101)
fitted = model.predict_proba(grid)[:, :, 1]
_, panels = plt.subplots(1, 3, sharey=True)
for k, axes in enumerate(panels):
    axes.plot(grid, true_chance(grid)[:, k], "--", color=BLACK, label="truth")
    axes.plot(grid, fitted[:, k], color=color("DM"), lw=2, label="direct method")
    rows = offered == k
    axes.plot(keenness[rows], 1.1 * bought[rows] - 0.05, "|", color=GREY, alpha=0.5)
    axes.set(title=f"Price {prices[k]}", xlabel="Keenness")
panels[0].set_ylabel("Chance of a sale")
plt.gcf().legend(
    *axes.get_legend_handles_labels(), loc="outside upper center", ncols=2
)
plt.show()

# %% tags=["remove-cell"]
from cst_lib.presenting.prose import quote

quote(".2f", seen=error[logged].mean(), unseen=error[~logged].mean())

# %% [markdown]
# The model's probabilities are off by {glue:text}`seen` at the prices that were offered, and by
# {glue:text}`unseen` at the others. Nothing in its loss asks it to be right where there are no
# ticks. Yet choosing a price means comparing all three, so the choice rests mostly on the
# cells that the model knows least.
#
# Holding out logged rows does not reveal this. They have the same gaps.
#
# ## Two ways forward
#
# The two works in this book answer in different ways.
#
# **Fill the gaps.** *Counterfactual Self-Training* (CST) lets the model guess the missing
# outcomes, and then trains on the completed table, as if every price had been tried on
# everybody {cite:p}`cst`.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The idea of CST, on five customers of this log. Black outcomes were observed and never change. Blue ones are drawn from the model, which is then trained on the whole table. This is our version of the paper's Figure 1.", "name": "fig-logged-feedback-cst"}}
shown = np.argsort(keenness)[60::120]
chance = model.predict_proba(keenness[shown])[:, :, 1]
words = np.array(["no", "sale"])
guesses = {
    "1. The log": np.full(chance.shape, "?"),
    "2. The model's chances": np.char.mod("%.1f", chance),
    "3. A simulated trial": words[1 * (rng.random(chance.shape) < chance)],
}
figure, panels = plt.subplots(1, 3, figsize=(7, 3), sharey=True)
for axes, (title, cells) in zip(panels, guesses.items(), strict=True):
    axes.imshow(logged[shown], cmap="Greys", vmax=6, aspect="auto")
    for (i, k), guess in np.ndenumerate(cells):
        known = logged[shown[i], k]
        text = words[1 * bought[shown[i]]] if known else guess
        axes.text(k, i, text, ha="center", va="center", c=BLACK if known else BLUE)
    axes.set(title=title, xlabel="Price", xticks=range(3), xticklabels=prices)
panels[0].set_yticks(range(5), keenness[shown].round(1))
panels[0].set_ylabel("Customer's keenness")
figure.supxlabel("fit (1 → 2), draw (2 → 3), refit (3 → 2), and repeat", size=10)
plt.show()

# %% [markdown]
# **Reweight what was seen.** *Counterfactual Risk Minimization* (CRM) builds no model of
# outcomes. It counts each logged row more if its action was rare, and prefers policies
# whose value it can measure well {cite:p}`poemslides`. Its learner is called POEM.
#
# Neither adds information to the log. {ref}`ch-setting` says what must be true for either
# to work.
#
# ## Exercises
#
# **Exercise 1.** Offer the prices at random, and fit the same model. What happens to the
# two errors?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
random_offer = rng.integers(3, size=600)
trial = cst.Log(keenness, prices[random_offer], would_buy[range(600), random_offer])
refit = cst.DirectMethod(training=training, random_state=0).fit(trial)
gap = np.abs(refit.predict_proba(keenness)[:, :, 1] - true_chance(keenness))
tried = random_offer[:, None] == np.arange(3)
print(f"logged prices: {gap[tried].mean():.2f}, others: {gap[~tried].mean():.2f}")
print("In a randomised trial the logged cells are a fair sample of all cells.")

# %% [markdown]
# **Exercise 2.** What revenue do the model's recommendations truly earn? Compare the
# staff, the price that the averages favour, and perfect knowledge.

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
revenue = true_chance(keenness) * prices
choices = {
    "staff": offered,
    "averages": np.full(600, np.argmax(rates["in the log"] * prices)),
    "direct method": np.searchsorted(prices, model.recommend(keenness)),
    "perfect knowledge": revenue.argmax(axis=1),
}
for name, choice in choices.items():
    print(f"{name:18} {revenue[range(600), choice].mean():.2f}")
