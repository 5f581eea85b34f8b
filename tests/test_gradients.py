"""The trainer's hand-written passes against torch.nn, autograd and torch.optim."""

import numpy as np
import pytest
import torch
from helpers import random_log
from scipy import sparse
from torch import nn
from torch.nn import functional

import cst_lib as cst
from cst_lib.engine.job import stream
from cst_lib.engine.network import Network
from cst_lib.learners.hsic import hsic

SEED, ROWS, ACTIONS, BATCH = 3, 50, 3, 32


def settings(**changes):
    return cst.Training.paper(**{"epochs": 3, "learning_rate": 0.2, "hidden": (16, 8), "batch_size": BATCH} | changes)


def plain_fit(log, outputs, training, loss, draws=0):
    """An ordinary torch loop that takes only its random numbers from the library."""
    start = Network.random((log.context.shape[1], *training.hidden, outputs), stream(SEED, "start"))
    layers = [nn.Linear(*weight.shape[::-1]) for weight in start.weights]
    for layer, weight, bias in zip(layers, start.weights, start.biases, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(weight), torch.tensor(bias)
    net = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    shared = {"lr": training.learning_rate, "weight_decay": training.weight_decay}
    optimizer = (
        torch.optim.SGD(net.parameters(), momentum=0.9, **shared)
        if training.optimizer == "sgd"
        else torch.optim.Adam(net.parameters(), **shared)
    )
    x, a, y = (
        torch.tensor(log.context, dtype=torch.float32),
        torch.tensor(log.action),
        torch.tensor(log.outcome),
    )
    order, uniform, history = stream(SEED, "order"), stream(SEED, "uniform"), []
    for _ in range(training.epochs):
        batches = torch.tensor(order.permutation(len(log))).split(training.batch_size)
        numbers = torch.tensor(uniform.random((len(batches), draws, training.batch_size), dtype=np.float32))
        values = []
        for rows, u in zip(batches, numbers, strict=True):
            value = loss(net, x[rows], a[rows], y[rows], u.T[: len(rows)], rows)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            values.append(value.item())
        history.append(np.mean(values))
    return net, history


def assert_same(model, net, history):
    for ours, theirs in zip(model._network.weights, net[::2], strict=True):
        np.testing.assert_allclose(ours, theirs.weight.detach(), atol=5e-6)
    for ours, theirs in zip(model._network.biases, net[::2], strict=True):
        np.testing.assert_allclose(ours, theirs.bias.detach(), atol=5e-6)
    np.testing.assert_allclose(model.history_["loss"], history, atol=1e-5)


def factual(net, x, a, y, weight=None):
    return functional.binary_cross_entropy_with_logits(net(x)[range(len(a)), a], y.float(), weight)


def equation_1(imputation):
    def loss(net, x, a, y, u, rows):
        logits = net(x)
        chance = logits.detach().sigmoid()
        labels = {
            "random": lambda: u[:, :ACTIONS] < chance,
            "argmax": lambda: chance > 0.5,
            "soft": lambda: chance,
        }
        labels = labels[imputation]().float()
        labels[range(len(a)), a] = y.float()
        return functional.binary_cross_entropy_with_logits(logits, labels)

    return loss


@pytest.mark.parametrize("training", [settings(epochs=1, batch_size=ROWS), settings()], ids=["one step", "epochs"])
@pytest.mark.parametrize("imputation", ["random", "argmax", "soft"])
def test_cst_follows_equation_1(imputation, training):
    log = random_log(ROWS)
    model = cst.CST(imputation, training=training, random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, training, equation_1(imputation), ACTIONS))


@pytest.mark.parametrize(
    "training",
    [settings(weight_decay=0.05), settings(optimizer="adam", learning_rate=0.01, weight_decay=0.05)],
    ids=["sgd", "adam"],
)
def test_optimisers_match_torch(training):
    log = random_log(ROWS)
    model = cst.DirectMethod(training=training, random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, training, lambda net, x, a, y, u, rows: factual(net, x, a, y)))


def test_three_classes_follow_softmax_cross_entropy():
    def loss(net, x, a, y, u, rows):
        logits = functional.pad(net(x).view(len(x), 2, ACTIONS), (0, 0, 1, 0))
        labels = logits.argmax(1)
        labels[range(len(a)), a] = y
        return functional.cross_entropy(logits, labels)

    log = random_log(ROWS, classes=3)
    model = cst.CST("argmax", training=settings(), random_state=SEED).fit(log)
    net, history = plain_fit(log, 2 * ACTIONS, settings(), loss)
    assert_same(model, net, history)
    logits = functional.pad(net(torch.tensor(log.context).float()).view(ROWS, 2, ACTIONS), (0, 0, 1, 0))
    np.testing.assert_allclose(model.predict_proba(log.context), logits.softmax(1).mT.detach(), atol=1e-5)


def test_uniform_dm_weights_by_inverse_propensity():
    propensity = np.linspace(0.1, 0.9, ROWS)
    log = random_log(ROWS, propensity=propensity)
    weight = torch.tensor(1 / (ACTIONS * propensity)).float()
    model = cst.UniformDM(training=settings(), random_state=SEED).fit(log)
    plain = plain_fit(log, ACTIONS, settings(), lambda net, x, a, y, u, rows: factual(net, x, a, y, weight[rows]))
    assert_same(model, *plain)


def textbook_hsic(hidden, action, kernel):
    n = len(action)
    squared = (hidden[:, None] - hidden[None]).square().sum(2)
    k = hidden @ hidden.T if kernel == "linear" else torch.exp(-squared / 0.25)
    same = (action[:, None] == action[None]).to(k.dtype)
    centring = torch.eye(n, dtype=k.dtype) - 1 / n
    return torch.trace(k @ centring @ same @ centring) / (n - 1) ** 2


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_hsic_equals_the_trace_formula_and_ignores_padding(kernel):
    torch.manual_seed(0)
    hidden, action = 0.3 * torch.rand(20, 5, dtype=torch.float64), torch.arange(20) % 4
    share = torch.cat([torch.full([15], 1 / 15, dtype=torch.float64), torch.zeros(5)])[None, None]
    one_hot = functional.one_hot(action).T[None].double()
    value, _ = hsic(hidden.T[None], one_hot, share, kernel, torch.ones(1, 1, 1))
    assert value.item() == pytest.approx(textbook_hsic(hidden[:15], action[:15], kernel).item(), rel=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_hsic_training(kernel):
    def loss(net, x, a, y, u, rows):
        return factual(net, x, a, y) + 5 * textbook_hsic(net[:-1](x), a, kernel)

    log = random_log(ROWS)
    model = cst.HSIC(5, kernel=kernel, training=settings(), random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, settings(), loss))


def test_banditnet_training():
    def loss(net, x, a, y, u, rows):
        return ((1 - y - 0.4) * net(x).softmax(1)[range(len(a)), a] / propensity[rows]).mean()

    propensity = torch.linspace(0.1, 0.9, ROWS)
    log = random_log(ROWS, propensity=propensity.numpy())
    model = cst.BanditNet(0.4, training=settings(), random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, settings(), loss))


def test_consistency_loss_is_virtual_adversarial_training():
    def loss(net, x, a, y, u, rows):
        clean = torch.distributions.Bernoulli(logits=net(x).detach())
        unseen = 1 - functional.one_hot(a, ACTIONS)

        def divergence(step):
            moved = torch.distributions.Bernoulli(logits=net(x + step))
            return (torch.distributions.kl_divergence(clean, moved) * unseen).sum(1).mean() / (ACTIONS - 1)

        direction = u[:, ACTIONS:] - 0.5
        for _ in range(3):
            probe = (10 * functional.normalize(direction)).requires_grad_()
            [direction] = torch.autograd.grad(divergence(probe), probe)
        return equation_1("random")(net, x, a, y, u, rows) + 4 * divergence(functional.normalize(direction))

    log = random_log(ROWS)
    model = cst.CST(consistency=4, training=settings(), random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, settings(), loss, ACTIONS + 6))


def test_sparse_stacks_follow_the_dense_loop():
    logs = [random_log(rows, seed=rows) for rows in (ROWS, ROWS - 5)]
    logs = [cst.Log(log.context * (log.context > 0.7), log.action, log.outcome) for log in logs]
    thin = [cst.Log(sparse.csr_array(log.context), log.action, log.outcome) for log in logs]
    models = cst.fit_many([cst.CST(training=settings(), random_state=SEED) for _ in logs], thin)
    for model, log in zip(models, logs, strict=True):
        assert_same(model, *plain_fit(log, ACTIONS, settings(), equation_1("random"), ACTIONS))
