# %% [markdown]
# (ch-poem)=
# # POEM
#
# How do we search an infinite family of policies for the one with the best pessimistic
# estimate?
#
# {ref}`ch-crm-principle` gave the objective. POEM, the *Policy Optimizer for Exponential
# Models*, minimises it over linear policies by gradient descent {cite:p}`poemslides`. We
# write it by hand, check it against the library, and watch the penalty work.

# %% tags=["parameters", "hide-input"]
device = "cpu"

# %% tags=["hide-input"] mystnb={"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide the set-up"}
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch.nn.functional import logsigmoid

import cst_lib as cst
from cst_lib.plotting import GREY, color, use_style

use_style()
rng = np.random.default_rng(0)

# %% [markdown]
# ## Actions that are sets
#
# In POEM's experiments an action is a set of labels, such as the topics of a document. With
# $L$ labels there are $2^L$ actions. The policy is an exponential model whose score adds up
# over labels, so it factorises into one logistic model for each:
#
# $$
# \pi_\theta(a \mid x) \propto \exp\Big(\sum_{l=1}^L a_l\, \theta_l^\top x\Big)
# \quad\Longleftrightarrow\quad
# \Pr(a_l = 1 \mid x) = \sigma(\theta_l^\top x).
# $$
#
# The feedback is a single number: how many of the $L$ choices were wrong. The log does not
# say which. We simulate four labels, and a logger that is right more often than not.

# %%
true_weights = rng.normal(size=(5, 4))
x, x_test = rng.uniform(-1, 1, (2, 1500, 5))
labels, test_labels = x @ true_weights > 0, x_test @ true_weights > 0

logger = expit(x @ true_weights / 2)
chosen = rng.random(logger.shape) < logger
propensity = np.where(chosen, logger, 1 - logger).prod(axis=1)
log = cst.LabelSetLog(x, chosen, (chosen != labels).sum(axis=1), propensity)


def test_loss(chance):
    """The expected number of wrong labels."""
    return np.abs(chance - test_labels).sum(axis=1).mean()


print(log)
print(f"the logger's loss: {test_loss(expit(x_test @ true_weights / 2)):.2f}")

# %% [markdown]
# ## The objective
#
# With $u_i = \delta_i \min(M, w_i)$, POEM minimises
#
# $$
# \bar u + \lambda \sqrt{\frac{\operatorname{var}(u)}{N}} + \mu \lVert \theta \rVert^2 .
# $$ (eq-poem)
#
# The loss $\delta$ is first shifted so that it is never positive.
# {ref}`ch-propensity-overfitting` shows why that matters. Products of many small
# probabilities underflow, so we add logarithms.

# %%
features = torch.tensor(np.column_stack([x, np.ones(1500)]))
signs = torch.tensor(2.0 * chosen - 1)
delta = torch.tensor(log.loss - log.loss.max())


def objective(theta, lam=1.0, mu=0.003, clip=20.0):
    log_policy = logsigmoid(signs * (features @ theta)).sum(dim=1)
    u = delta * (log_policy - torch.tensor(propensity).log()).exp().clamp(max=clip)
    return u.mean() + lam * (u.var() / len(u)).sqrt() + mu * theta.square().sum()


# %%
theta = torch.zeros(6, 4, dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.LBFGS([theta], max_iter=200, line_search_fn="strong_wolfe")


def closure():
    optimizer.zero_grad()
    value = objective(theta)
    value.backward()
    return value.detach()


optimizer.step(closure)
by_hand = expit(x_test @ theta[:5].detach().numpy() + theta[5].detach().numpy())

model = cst.POEM(variance_penalty=1.0, l2=0.003, clip=20.0, device=device).fit(log)
print(f"test loss by hand:    {test_loss(by_hand):.2f}")
print(f"test loss by library: {test_loss(model.policy(x_test)):.2f}")

# %% [markdown]
# The two find the same policy, and it beats the logger that made the data.
#
# The library has the slides' two solvers. `solver="lbfgs"`, called POEM(B), uses the whole
# log for each step. `solver="adagrad"`, POEM(S), uses batches of 100 rows. A standard
# deviation is not a sum over rows, so it descends the majoriser of
# {prf:ref}`crm-principle-majoriser`.
#
# ## What the penalty does
#
# The weights are all 1 for the logger itself, and spread out as a policy moves away from it.
# So the penalty is a leash. We lengthen and shorten it.

# %%
path = {}
for lam in (0, 3, 10, 20, 40):
    fitted = cst.POEM(variance_penalty=lam, l2=0.003, clip=20.0, device=device).fit(
        log
    )
    chance = fitted.policy(x)
    weight = np.where(chosen, chance, 1 - chance).prod(axis=1) / propensity
    path[lam] = {
        "test loss": round(test_loss(fitted.policy(x_test)), 1),
        "effective rows": round(weight.sum() ** 2 / (weight**2).sum(), -1),
    }
path = pd.DataFrame(path).T.rename_axis("λ")
path

# %% tags=["hide-input"] mystnb={"figure": {"caption": "A larger variance penalty keeps the policy where the log can measure it, and gives up some of the gain.", "name": "fig-poem-path"}}
_, (left, right) = plt.subplots(1, 2)
for axes, name in ((left, "test loss"), (right, "effective rows")):
    axes.plot(path.index.astype(str), path[name], "o-", color=color("POEM"))
    axes.set(xlabel="Variance penalty λ", ylabel=name.capitalize(), ylim=(0, None))
left.axhline(
    test_loss(expit(x_test @ true_weights / 2)), ls="--", color=GREY, label="logger"
)
left.legend()
plt.show()

# %% [markdown]
# In this easy world, boldness pays and the leash only costs. The penalty earns its keep
# when a policy can look good through a few lucky rows, which takes many features or few
# rows. We cannot know in advance which case we are in.
#
# So by default POEM tries seven values of $\lambda$, and judges them on a held-out quarter
# of the log by the self-normalised estimate. That estimate is itself noisy, and a policy
# that puts all its weight on one lucky held-out row would win. We therefore add two
# standard errors, worked out from the effective sample size. This is our change to the
# authors' rule, and {ref}`ch-poem-experiments` reports both.

# %%
tuned = cst.POEM(l2=0.003, device=device, random_state=0).fit(log)
tuned.validation_[["loss", "effective_rows", "cautious_loss"]].tail(3).round(
    {"loss": 1, "effective_rows": -1, "cautious_loss": 1}
)

# %% [markdown]
# These are the three largest penalties. The candidate with the lowest cautious loss of all
# seven is kept.
#
# ## Exercises
#
# **Exercise 1.** POEM also takes an ordinary log with one action in each row, for which its
# policy is a softmax. Give it the ten rows of {ref}`ch-importance-sampling`. Which action
# does it choose, with and without the penalty?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
toy = cst.Log(np.zeros(10), ["a"] * 9 + ["b"], [0.8] * 9 + [0.9], [0.9] * 9 + [0.1])
for lam in (0, 1):
    learner = cst.POEM(
        variance_penalty=lam, clip=np.inf, loss_shift=0, device=device
    )
    print(f"λ = {lam}: action {learner.fit(toy).recommend([0])[0]}")

# %% [markdown]
# **Exercise 2.** A stochastic policy can be made deterministic by taking its likeliest set.
# What does that do to the test loss?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
print(f"drawing from the policy: {test_loss(model.policy(x_test)):.1f}")
print(f"its best guess:          {test_loss(model.recommend(x_test)):.1f}")
print("So compare best guesses only with best guesses.")
