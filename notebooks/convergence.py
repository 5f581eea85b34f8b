# %% [markdown]
# (ch-convergence)=
# # Where does self-training end up?
#
# In CST the student becomes the next teacher. Does that loop settle? And if it does, has
# it learned anything that the log alone would not have taught it?
#
# The CST paper {cite:p}`cst` makes two points. Its Proposition 1 says that the loop
# converges with argmax labels (CST-AI). Its Appendix A.3 suggests, as an intuition, that
# random labels (CST-RI) act like entropy regularisation. We take them in turn. Outcomes
# are 0 or 1 throughout. A cell has the logit $z$, the prediction $f = 1 / (1 + e^{-z})$
# and the cross-entropy loss
#
# $$ \ell(f, y) = -y \ln f - (1 - y) \ln(1 - f), \qquad \partial \ell / \partial z = f - y. $$

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy.special import expit

import cst_lib as cst
from cst_lib.plotting import BLACK, GREEN, GREY, color, use_style
from cst_lib.theory.descent import Objective, cross_entropy, refit_cell
from cst_lib.theory.worlds import shop

use_style()
rng = np.random.default_rng(0)

# %% tags=["remove-cell"]
from cst_lib.presenting.prose import quote

# %% [markdown]
# ## The objective never rises
#
# The paper's idea is to treat the pseudo-labels $\tilde y$ as variables. Both halves of a
# round then lower one objective, the $L_\text{ST}(\theta, \tilde y)$ of
# {ref}`ch-theorem`.
#
# ```{prf:algorithm} CST-AI as alternating minimisation
# :label: convergence-algorithm
#
# Start from any $\theta_0$. For $t = 1, 2, \dots$:
#
# 1. **Impute.** In every unseen cell, let $\tilde y_t$ be the outcome that
#    $\theta_{t-1}$ finds likeliest.
# 2. **Retrain.** With $\tilde y_t$ fixed, go from $\theta_{t-1}$ to $\theta_t$ by training
#    on $L_\text{ST}(\theta, \tilde y_t)$.
# ```
#
# The paper says that this converges "under certain conditions". Here they are, as its
# proof uses them.
#
# ```{prf:proposition} The CST paper's Proposition 1, with its conditions
# :label: convergence-monotone
#
# Let the loss be cross-entropy, and let retraining never raise
# $L_\text{ST}(\cdot, \tilde y_t)$. Then in {prf:ref}`convergence-algorithm` the values
# $L_\text{ST}(\theta_t, \tilde y_t)$ never rise, and they converge.
# ```
#
# ```{prf:proof}
# A label's loss is minus the logarithm of its predicted probability. So the likeliest
# label has the least loss, in every cell. That gives the first inequality below. The
# condition on retraining gives the second:
#
# $$
# L_\text{ST}(\theta_t, \tilde y_t) \ge L_\text{ST}(\theta_t, \tilde y_{t+1})
# \ge L_\text{ST}(\theta_{t+1}, \tilde y_{t+1}).
# $$
#
# The values are never negative. A falling sequence with a floor converges.
# ```
#
# Full-batch gradient descent meets the condition if the curvature is bounded and the step
# is at most one over that bound. Mini-batches need not meet it, as the paper notes.
#
# Let us watch. We draw one log from the shop of {ref}`ch-setting`. The model is a
# logistic regression with a level for each kind of customer and one slope for the price,
# so it can express the truth. We run it from twenty random starts. Retraining is one
# gradient step of that safe size.

# %%
world = shop()
objective = Objective(world.draw(1000, rng))
step = objective.safe_step
theta, values, risks = rng.normal(size=(20, 5)), [], []  # (starts, parameters)

for _ in range(40):
    labels = (objective.logits(theta) > 0).astype(float)  # impute
    values.append(objective.value(theta, labels))
    risks.append(cross_entropy(objective.logits(theta), world.chance).mean((1, 2)))
    theta = theta - step * objective.gradient(theta, labels)  # retrain

print("the objective ever rose:", bool((np.diff(values, axis=0) > 1e-12).any()))

# %% tags=["hide-input"] mystnb={"figure": {"caption": "CST-AI from twenty random starts on one log. Every objective falls and levels off (left). The levels differ, and so do the true risks (right).", "name": "fig-convergence-monotone"}}
floor = cross_entropy(
    np.log(world.chance / (1 - world.chance)), world.chance
).mean()
fig, (left, right) = plt.subplots(1, 2)
left.plot(values, color=color("CST-AI"), lw=0.8, alpha=0.7)
left.set(xlabel="Round", ylabel=r"Objective $L_\mathrm{ST}$")
right.plot(risks, color=color("CST-AI"), lw=0.8, alpha=0.7)
right.axhline(floor, color=color("Oracle"), ls="--", label="true probabilities")
right.set(xlabel="Round", ylabel="Cross-entropy in a trial", ylim=(0.2, None))
right.legend(loc="lower right", borderaxespad=0)
plt.show()

# %% tags=["hide-input"]
ends = pd.DataFrame({"final objective": values[-1], "final risk": risks[-1]})
print(f"risk of the true probabilities: {floor:.3f}")
ends.agg(["min", "median", "max"]).round(3)

# %% tags=["remove-cell"]
quote(".2f", floor=floor, best_end=risks[-1].min(), worst_end=risks[-1].max())

# %% [markdown]
# The proposition holds. But it speaks of the objective's values, not of where the model
# ends. On one and the same log, the final risks range from {glue:text}`best_end` to
# {glue:text}`worst_end`. The true probabilities score {glue:text}`floor`.
#
# ## The first guess is locked in
#
# One cell shows why. Let a share $s$ of its labels be real, with mean $m$. The rest are
# imputed. A model that is free in this cell fits the mean of all its labels. So one round
# of CST-AI is
#
# $$ f \leftarrow s \, m + (1 - s) \, \mathbf 1[f > 1/2]. $$
#
# ```{prf:proposition} Argmax lock-in
# :label: convergence-lock-in
#
# If $s < 1/2$, the pseudo-label never changes, whatever $m$ is. After one round $f$ stays
# at $s m$ or at $s m + 1 - s$, according to the first guess.
# ```
#
# ```{prf:proof}
# With the label 0, the new $f$ is $s m \le s < 1/2$, which gives the label 0 again. With
# the label 1, it is at least $1 - s > 1/2$, which gives the label 1 again.
# ```
#
# On average $s = 1 / K$, so with more than two actions the made-up labels usually outvote
# the real ones. Random labels have the mean $f$. Their expected update is
# $f \leftarrow s m + (1 - s) f$, whose only fixed point is $m$.

# %%
share, mean = 0.1, 0.3
starts = np.array([0.1, 0.45, 0.55, 0.9])
argmax, random = [starts], [starts]
for _ in range(40):
    argmax.append(share * mean + (1 - share) * (argmax[-1] > 0.5))
    random.append(share * mean + (1 - share) * random[-1])  # in expectation

assert np.allclose(argmax[1], refit_cell(share, mean, starts.round()))
pd.DataFrame({"start": starts, "argmax": argmax[-1], "random": random[-1]}).round(2)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "One cell in which a tenth of the labels are real. Argmax labels keep the first guess and exaggerate it. Random labels forget it, and drift to the mean of the real labels.", "name": "fig-convergence-lock-in"}}
fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7, 2.8))
for ax, path, name in zip(
    axes, [argmax, random], ["CST-AI", "CST-RI"], strict=True
):
    ax.plot(path, color=color(name))
    ax.axhline(mean, color=BLACK, ls="--", label="mean of the real labels")
    ax.set(xlabel="Round", title=name, ylim=(0, 1))
axes[0].set_ylabel("Prediction $f$")
axes[1].set_title("CST-RI, in expectation")
axes[1].legend()
plt.show()

# %% [markdown]
# From a random start, CST-AI keeps its random guesses. From a good start it keeps the
# right label, but still ruins the probability. So the paper is right to prefer random
# labels. Note, though, where they lead: to $m$, the answer of the direct method (DM).
#
# ## Is it entropy regularisation?
#
# Entropy regularisation {cite:p}`grandvalet2005` rewards a model for being sure about
# unlabelled data. It adds to the loss the entropy
#
# $$ H(f) = -f \ln f - (1 - f) \ln(1 - f). $$
#
# The paper's Eqs. 12 to 14 show that a random pseudo-label's expected loss is exactly
# $H(f)$. That is correct. But training follows the gradient of a loss, not its value, and
# it holds the labels fixed.
#
# ```{prf:proposition} The value and the gradient of a pseudo-label's loss
# :label: convergence-entropy
#
# Let $\tilde y$ be 1 with probability $f$, and 0 otherwise. Then
#
# 1. $\mathbb E \, \ell(f, \tilde y) = H(f)$, the paper's identity;
# 2. $\mathbb E \, \partial \ell(f, \tilde y) / \partial z = 0$, with $\tilde y$ held fixed;
# 3. $\mathrm d H / \mathrm d z = -z f (1 - f)$, which is 0 only at $z = 0$.
#
# An argmax label has the loss $-\ln \max(f, 1 - f)$, the *min-entropy*. For $z \ne 0$ it
# also has that function's gradient.
# ```
#
# ```{prf:proof}
# The loss and its derivative $f - \tilde y$ are both linear in $\tilde y$, whose mean is
# $f$. That gives 1 and 2. For 3, multiply $\mathrm d H / \mathrm d f = -z$ by
# $\mathrm d f / \mathrm d z = f (1 - f)$. An argmax label does not change with $z$ away
# from 0, so there it makes no difference to hold it fixed.
# ```
#
# The entropy falls only because a surer model would *draw different labels*. A gradient
# with fixed labels cannot see that. We ask PyTorch, with 100,000 labels at each logit.

# %%
grid = np.linspace(-4, 4, 16)
z = torch.tensor(grid, requires_grad=True)
drawn = torch.tensor(rng.random((100_000, len(grid))) < expit(grid)).double()
bce = torch.nn.BCEWithLogitsLoss(reduction="none")

losses = {
    "random": bce(z.expand_as(drawn), drawn).mean(0),
    "entropy": bce(z, z.sigmoid()),  # the gradient flows through the label too
    "argmax": bce(z, (z > 0).double()),
}
value = {name: loss.detach().numpy() for name, loss in losses.items()}
slope = {k: torch.autograd.grad(v.sum(), z)[0].numpy() for k, v in losses.items()}
assert np.allclose(slope["entropy"], -grid * expit(grid) * expit(-grid))

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The mean loss of random pseudo-labels equals the entropy (left). Its gradient does not: it is zero up to sampling noise (right). It is the argmax label that pushes a logit away from zero, as the entropy does.", "name": "fig-convergence-entropy"}}
fig, axes = plt.subplots(1, 2)
for ax, lines in zip(axes, [value, slope], strict=True):
    ax.plot(grid, lines["entropy"], color=GREEN, label="entropy")
    ax.plot(
        grid, lines["random"], "o", color=color("CST-RI"), label="random labels"
    )
    ax.plot(grid, lines["argmax"], "s", color=color("CST-AI"), label="argmax label")
    ax.set_xlabel("Logit $z$")
axes[0].set_ylabel("Mean loss")
axes[1].set_ylabel("Mean gradient")
fig.legend(
    *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3
)
plt.show()

# %% tags=["hide-input"]
both = {"loss": pd.DataFrame(value, grid), "gradient": pd.DataFrame(slope, grid)}
pd.concat(both, axis=1).iloc[8::2].rename(lambda z: f"z = {z:.2f}").round(3) + 0.0

# %% [markdown]
# So random imputation does not minimise the entropy. Argmax imputation does minimise one,
# as the paper's own review of related work observes.
#
# ## What random imputation does instead
#
# Write $L_\text{DM} = K L_\text{fac}$ for the direct method's loss, the mean over the
# logged rows. What CST-RI does depends on how often it draws new labels.
#
# ```{prf:theorem} Random imputation, in expectation
# :label: convergence-expected-gradient
#
# Let the pseudo-labels be drawn from the model $f_t$ with the parameters $\theta_t$.
#
# **(a) At every step.** At $\theta_t$, the gradient is the direct method's, scaled down,
# plus noise with mean zero:
#
# $$ \mathbb E \, \nabla L_\text{ST}(\theta_t) = \frac1K \nabla L_\text{DM}(\theta_t). $$
#
# **(b) Once a round.** For every $\theta$, up to a term that does not depend on it,
#
# $$
# \mathbb E \, L_\text{ST}(\theta) = \frac1K L_\text{DM}(\theta)
# + \frac{1}{NK} \sum_i \sum_{a \ne a_i}
# \mathrm{KL}\big(f_t(x_i, a) \,\|\, f_\theta(x_i, a)\big).
# $$
#
# So $\theta_t$ is a stationary point of its own round's expected objective if and only if
# it is a stationary point of $L_\text{DM}$.
# ```
#
# ```{prf:proof}
# A label drawn from $f_t$ has the expected loss
# $H(f_t) + \mathrm{KL}(f_t \,\|\, f_\theta)$. The first term is free of $\theta$. Summing
# over the unseen cells gives (b).
#
# By the chain rule, an unseen cell adds $(f_\theta - \tilde y) \nabla z / (NK)$ to the
# gradient. At $\theta_t$ that has mean zero, by {prf:ref}`convergence-entropy`. What
# remains is $\nabla L_\text{fac}$. That gives (a), and with it the last sentence.
# ```
#
# In (a), plain gradient descent becomes DM with a learning rate $K$ times smaller, plus
# noise. In (b), each round is DM on a leash: it fits the log, and pays for moving away
# from the last model. This is the EM algorithm with the unseen outcomes as missing data.
#
# We test (a) on the same log, with four gradients and one start.

# %%
gradients = {
    "DM": objective.direct_gradient,
    "DM, rate / K": lambda t: objective.direct_gradient(t) / 3,
    "CST-RI": lambda t: objective.gradient(t, objective.random_labels(t, rng)),
    "entropy penalty": objective.entropy_gradient,
}
paths = {name: [np.zeros((1, 5))] for name in gradients}
for name, path in paths.items():
    for _ in range(400):
        path.append(path[-1] - 2.0 * gradients[name](path[-1]))

# %% tags=["hide-input"]
logits = {name: objective.logits(np.vstack(path)) for name, path in paths.items()}
entropy = pd.DataFrame(
    {k: cross_entropy(z, expit(z)).mean((1, 2)) for k, z in logits.items()}
)
risk = pd.DataFrame(
    {k: cross_entropy(z, world.chance).mean((1, 2)) for k, z in logits.items()}
)
shown = pd.concat({"entropy": entropy, "risk": risk}, names=["", "step"])
shown.query("step in [10, 40, 400]").round(3)

# %% tags=["hide-input"] mystnb={"figure": {"caption": "CST-RI retraces the direct method at a smaller learning rate. A real entropy penalty goes somewhere else: its predictions grow too sure, and its risk turns upward.", "name": "fig-convergence-paths"}}
looks = {
    "DM": {"color": color("DM")},
    "CST-RI": {"color": color("CST-RI"), "lw": 3},
    "DM, rate / K": {"color": color("DM"), "ls": "--"},
    "entropy penalty": {"color": GREEN},
}
fig, axes = plt.subplots(1, 2)
for ax, table in zip(axes, [entropy, risk], strict=True):
    for name, look in looks.items():
        ax.plot(table[name].iloc[1:], label=name, **look)
    ax.axhline(floor, color=GREY, ls=":", label="truth")
    ax.set(xscale="log", xlabel="Gradient step")
axes[0].set_ylabel("Mean entropy of predictions")
axes[1].set_ylabel("Cross-entropy in a trial")
fig.legend(
    *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5
)
plt.show()

# %% [markdown]
# CST-RI follows the slow DM, and not the entropy penalty
# ({numref}`fig-convergence-paths`). Its entropy does fall, but only as DM's does.
#
# The theorem does not need a linear model. *Soft* labels, $\tilde y = f$, remove the
# noise and leave just the expectation. So the library's network should give the same
# model as DM at a tenth of the rate, on a pricing log with ten prices.

# %%
from cst_lib.datasets.pricing import pricing

log = pricing("D2", seed=0, test_rows=1).log


def fitted(learner, rate, **settings):
    training = cst.Training.paper(epochs=3, learning_rate=rate, device="cpu")
    model = learner(training=training, random_state=0, **settings).fit(log)
    return model.predict_proba(log.context)


soft = fitted(cst.CST, 0.1, imputation="soft")
for rate in [0.1, 0.01]:
    gap = np.abs(soft - fitted(cst.DirectMethod, rate)).max()
    print(f"soft CST at 0.1 against DM at {rate}: largest gap {gap:.2f}")

# %% [markdown]
# At a tenth of the rate, the two networks agree. The factor $1 / K$ matters here because
# the paper trains with SGD. An optimiser that rescales its gradients, such as Adam, would
# largely undo it.
#
# ## What it means
#
# - **The paper's Proposition 1 is true, and weak.** The objective converges. The limit depends on the
#   start, and can be bad.
# - **The entropy identity is true of the loss, and not of the training.** A loss curve of
#   CST-RI does contain the model's entropy. But the pseudo-labels do not push it down.
# - **Random labels add no information about the actions not taken.** In expectation they
#   slow the direct method down, and leave its stationary points where they were.
#
# None of this says that CST-RI cannot win. A network that overfits gains from slower
# training, and it may gain from noise. But then a smaller learning rate or early stopping
# should win too. {ref}`ch-controls` tests these rival explanations.
#
# ## Exercises
#
# **Exercise 1.** Break the condition of {prf:ref}`convergence-monotone`. Multiply the
# safe step by 1, 2, 4, 8 and 16. From how many of twenty starts does the objective rise
# within five rounds?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
start = rng.normal(size=(20, 5))
for factor in [1, 2, 4, 8, 16]:
    theta, trace = start, []
    for _ in range(6):
        labels = objective.argmax_labels(theta)
        trace.append(objective.value(theta, labels))
        theta = theta - factor * step * objective.gradient(theta, labels)
    rose = (np.diff(trace, axis=0) > 1e-12).any(axis=0)
    print(f"{factor:>2} x the safe step: rises from {rose.sum()} starts")

# %% [markdown]
# **Exercise 2.** A cell has $m = 0.3$, but the first guess is the label 1. How large must
# $s$ be for CST-AI to correct it?

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
# The label flips once s m + 1 - s <= 1/2, that is, once s >= 1 / (2 (1 - m)).
shares = np.linspace(0, 1, 10_001)
flips = refit_cell(shares, 0.3, label=1) <= 0.5
print(f"by search: {shares[flips].min():.3f}, by formula: {1 / (2 * 0.7):.3f}")

# %% [markdown]
# **Exercise 3.** The paper observes that CST-RI's loss curves level off. Does the model
# stop moving? Take one cell with 10 real labels of mean 0.3, and 90 that are drawn anew in
# each round. Find the variance of $f$ in the long run.

# %% tags=["hide-cell"] mystnb={"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
# It keeps moving. With n labels in all, the variance v of f settles where
# v = (1 - s)^2 v + (1 - s) (m (1 - m) - v) / n.
n, s, m = 100, 0.1, 0.3
variance = (1 - s) * m * (1 - m) / (n * (1 - (1 - s) ** 2) + 1 - s)

f = np.full(5000, m)  # independent runs, all from the direct method's answer
for _ in range(60):
    f = refit_cell(s, m, rng.binomial(90, f) / 90)
print(f"mean {f.mean():.3f}, sd {f.std():.3f}, sd by formula {variance**0.5:.3f}")
