"""The trainer's hand-written passes against the plain formulas, under torch.nn, autograd and torch.optim."""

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
from cst_lib.learners import direct, hsic
from cst_lib.learners.banditnet import banditnet_loss
from cst_lib.learners.imputation import consistency_loss, consistent_self_training_loss, self_training_loss

pytestmark = pytest.mark.filterwarnings("error:.*has changed")  # or autograd would be tested against itself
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


def factual(net, x, a, y, weight=1.0):
    return direct.factual_loss(net(x), a, y, weight)


def equation_1(imputation):
    return lambda net, x, a, y, u, rows: self_training_loss(net(x), a, y, imputation, u)


@pytest.mark.parametrize("imputation", ["random", "argmax", "soft"])
def test_the_formulas_are_torchs_binary_cross_entropy(imputation):
    torch.manual_seed(0)
    logits, u, weight = torch.randn(9, ACTIONS), torch.rand(9, ACTIONS), torch.rand(9)
    a, y, chance = torch.arange(9) % ACTIONS, (torch.rand(9) < 0.5).float(), logits.sigmoid()
    labels = {"random": u < chance, "argmax": chance > 0.5, "soft": chance}[imputation].float()
    labels[range(9), a] = y
    bce = functional.binary_cross_entropy_with_logits
    torch.testing.assert_close(self_training_loss(logits, a, y, imputation, u), bce(logits, labels))
    torch.testing.assert_close(direct.factual_loss(logits, a, y, weight), bce(logits[range(9), a], y, weight))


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


@pytest.mark.parametrize("imputation", ["random", "soft"])
def test_three_classes_follow_equation_1(imputation):
    def loss(net, x, a, y, u, rows):
        return self_training_loss(functional.pad(net(x).view(-1, 2, ACTIONS).mT, (1, 0)), a, y, imputation, u)

    log = random_log(ROWS, classes=3)
    model = cst.CST(imputation, training=settings(), random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, 2 * ACTIONS, settings(), loss, ACTIONS))


def test_uniform_dm_weights_by_inverse_propensity():
    propensity = np.linspace(0.1, 0.9, ROWS)
    log = random_log(ROWS, propensity=propensity)
    weight = torch.tensor(1 / (ACTIONS * propensity)).float()
    model = cst.UniformDM(training=settings(), random_state=SEED).fit(log)
    plain = plain_fit(log, ACTIONS, settings(), lambda net, x, a, y, u, rows: factual(net, x, a, y, weight[rows]))
    assert_same(model, *plain)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_hsic_is_the_sum_over_pairs_and_ignores_padding(kernel):
    torch.manual_seed(0)
    hidden, action = 0.3 * torch.rand(20, 5, dtype=torch.float64), torch.arange(20) % 4
    share = torch.cat([torch.full([15], 1 / 15, dtype=torch.float64), torch.zeros(5)])[None, None]
    value, _ = hsic._stacked_hsic(hidden.T[None], functional.one_hot(action).T[None].double(), share, kernel, 1.0)
    h, same = hidden[:15], (action[:15, None] == action[:15]).double()
    k = h @ h.T if kernel == "linear" else torch.exp(-4 * torch.cdist(h, h) ** 2)
    expected = ((k * same).sum() - 2 * k.sum(0) @ same.sum(0) / 15 + k.sum() * same.sum() / 15**2) / 14**2
    assert [value.item(), hsic.hsic(h, action[:15], kernel).item()] == pytest.approx([expected.item()] * 2, rel=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_hsic_training(kernel):
    def loss(net, x, a, y, u, rows):
        return hsic.hsic_loss(net(x), a, y, net[:-1](x), [5], kernel)

    log = random_log(ROWS)
    model = cst.HSIC(5, kernel=kernel, training=settings(), random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, settings(), loss))


def test_banditnet_training():
    def loss(net, x, a, y, u, rows):
        return banditnet_loss(net(x), a, y, (1 - y - 0.4) / propensity[rows])

    propensity = torch.linspace(0.1, 0.9, ROWS)
    log = random_log(ROWS, propensity=propensity.numpy())
    model = cst.BanditNet(0.4, training=settings(), random_state=SEED).fit(log)
    assert_same(model, *plain_fit(log, ACTIONS, settings(), loss))


def test_the_consistency_loss_finds_the_steepest_direction():
    """With one unseen action and a linear network, that is its weight vector, up to sign."""
    weight, x = torch.tensor([[9.0, 9.0], [0.3, 0.4]]), torch.zeros(1, 2)
    found = consistency_loss(lambda x: x @ weight.T, x, torch.tensor([0]), torch.tensor([[1.0, 0.0]]))
    before, after = (torch.distributions.Bernoulli(logits=torch.tensor(logit)) for logit in (0.0, 0.5))
    torch.testing.assert_close(found, torch.distributions.kl_divergence(before, after))


def test_consistency_training():
    def loss(net, x, a, y, u, rows):
        return consistent_self_training_loss(net(x), a, y, net, x, [4], "random", u)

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


def test_a_round_goes_on_from_the_last_network_with_its_labels():
    log, first = random_log(ROWS), settings(batch_size=ROWS)
    net, _ = plain_fit(log, ACTIONS, first, lambda net, x, a, y, u, rows: factual(net, x, a, y))
    x, a, y = torch.tensor(log.context).float(), torch.tensor(log.action), torch.tensor(log.outcome)
    labels = (net(x) > 0).float()
    labels[range(ROWS), a] = y.float()
    net.zero_grad()
    functional.binary_cross_entropy_with_logits(net(x), labels).backward()
    torch.optim.SGD(net.parameters(), lr=0.2).step()
    model = cst.CST("argmax", schedule="round", max_rounds=1, round_epochs=1, training=first, random_state=SEED)
    np.testing.assert_allclose(model.fit(log).predict_proba(log.context)[..., 1], net(x).sigmoid().detach(), atol=1e-5)


def test_a_changed_formula_never_keeps_the_written_out_gradient(monkeypatch):
    def fit():
        return cst.HSIC(5, kernel="linear", training=settings(), random_state=SEED).fit(log)

    def loss(net, x, a, y, u, rows):
        return hsic.hsic_loss(net(x), a, y, net[:-1](x), [5], "linear")

    log, original = random_log(ROWS), hsic.hsic_loss
    with monkeypatch.context() as edit:  # as if a term had been added in the library's own source
        edit.setattr(
            hsic, "factual_loss", lambda logits, *rest: direct.factual_loss(logits, *rest) + logits.mean() ** 2 + 1
        )
        with pytest.warns(UserWarning, match="hsic_loss has changed"):
            assert_same(fit(), *plain_fit(log, ACTIONS, settings(), loss))

    def replaced(logits, action, outcome, hidden, penalty, kernel):  # the new term is 0 at the start
        return original(logits, action, outcome, hidden, penalty, kernel) + (logits.abs() - 0.45).relu().mean()

    monkeypatch.setattr(hsic, "hsic_loss", replaced)
    assert_same(fit(), *plain_fit(log, ACTIONS, settings(), loss))
