"""A user's own loss and network."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import masked_sampling, random_log, with_dropout
from scipy import sparse
from sklearn.base import clone
from torch import nn
from torch.nn import functional

import cst_lib as cst
from cst_lib import progress
from cst_lib.engine.job import stream
from cst_lib.engine.network import Network
from cst_lib.learners.hsic import hsic

SHORT = cst.Training.paper(3, 0.1, hidden=(16, 8), device="cpu")
STOPPING = cst.Training(hidden=(16, 8), epochs=30, informed_start=False, learning_rate=0.03, patience=2, device="cpu")


def factual(logits, action, outcome):
    logged = logits[torch.arange(len(action)), action]
    return (functional.cross_entropy if logged.ndim == 2 else functional.binary_cross_entropy_with_logits)(
        logged, outcome
    )


def uniform(logits, action, outcome, propensity):
    logged = logits[torch.arange(len(action)), action]
    return functional.binary_cross_entropy_with_logits(logged, outcome, 1 / (3 * propensity))


class Balanced(nn.Module):
    def forward(self, z, a, y, hidden):
        return factual(z, a, y) + 5 * hsic(hidden, a, "linear")


def output(model, log):
    fitted = clone(model).set_params(random_state=3).fit(log)
    return getattr(fitted, "predict_proba", getattr(fitted, "policy", None))(log.context)


@pytest.mark.parametrize("training", [SHORT, STOPPING], ids=["paper", "early stopping"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("loss", "built_in", "classes"),
    [
        (factual, cst.DirectMethod(), 2),
        (factual, cst.DirectMethod(), 4),
        (uniform, cst.UniformDM(), 2),
        (Balanced(), cst.HSIC(5, kernel="linear"), 3),
    ],
)
def test_a_built_in_methods_formula_gives_its_model(loss, built_in, classes, form, training):
    log = random_log(classes=classes)
    log = cst.Log(form(log.context), log.action, log.outcome)
    ours, theirs = (output(m.set_params(training=training), log) for m in (cst.NeuralModel(loss), built_in))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_an_added_term_changes_the_model(log):
    def cautious(logits, action, outcome):
        return factual(logits, action, outcome) + 10 * logits.square().mean()

    plain, shrunk = (output(cst.NeuralModel(loss, training=STOPPING), log) for loss in (factual, cautious))
    assert shrunk.std() < plain.std() / 3


def the_built_in_network(inputs, outputs):
    start = Network.random((inputs, 16, 8, outputs), stream(3, "start"))
    layers = [nn.Linear(*weight.shape[::-1]) for weight in start.weights]
    for layer, weight, bias in zip(layers, start.weights, start.biases, strict=True):
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return nn.Sequential(layers[0], nn.ReLU(inplace=True), layers[1], nn.ReLU(), layers[2])


@pytest.mark.parametrize("training", [SHORT, replace(STOPPING, weight_decay=0.01)], ids=["paper", "early stopping"])
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (cst.DirectMethod(), sparse.csr_array),
        (cst.UniformDM(), np.array),
        (cst.HSIC(2.0), np.array),
        (cst.CST(consistency=2.0), np.array),
        (cst.CST(schedule="round", max_rounds=2), np.array),
        (cst.BanditNet(0.4), np.array),
        (cst.NeuralModel(Balanced()), np.array),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_learner_trains_a_module_as_it_does_the_built_in_network(model, form, training):
    log = random_log(classes=3)
    log = cst.Log(form(log.context), log.action, log.outcome)
    ours, theirs = (
        output(model.set_params(training=replace(training, network=make)), log) for make in (the_built_in_network, None)
    )
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


def test_the_seed_governs_torchs_draws_and_its_generator_is_left_alone(log):
    model = cst.NeuralModel(masked_sampling, training=replace(SHORT, network=with_dropout))
    torch.manual_seed(1)
    state, first = torch.get_rng_state(), output(model, log)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(2)
    with torch.inference_mode():
        fitted = model.set_params(random_state=3).fit(log)
    for again in (fitted, fitted, pickle.loads(pickle.dumps(fitted))):  # dropout is off when predicting
        np.testing.assert_array_equal(again.predict_proba(log.context), first)


def test_draws_are_fresh_at_each_step_and_for_each_seed(log):
    draws, modes = [], []

    class Spy(nn.Linear):
        def forward(self, x):
            modes.append(self.training)
            draws.extend([torch.rand(1).item()] * self.training)
            return super().forward(x)

    def loss(logits, action, outcome):
        draws.extend([torch.rand(1).item()] * modes[-1])
        return factual(logits, action, outcome)

    training = replace(SHORT, network=Spy)
    cst.fit_many([cst.NeuralModel(loss, training=training, random_state=seed) for seed in (0, 1)], log)
    assert len(set(draws)) == len(draws) == 2 * 2 * 3 * 3  # network and loss, seeds, epochs, batches


def test_a_module_may_be_shared_partly_frozen_and_meet_a_batch_of_one():
    shared = with_dropout(6, 3)
    shared[0].requires_grad_(False)
    before = copy.deepcopy(shared.state_dict())
    model = cst.DirectMethod(training=replace(SHORT, network=lambda *_: shared, weight_decay=0.1)).fit(random_log(65))
    torch.testing.assert_close(shared.state_dict(), before)
    trained = model._network.module
    assert torch.equal(trained[0].weight, shared[0].weight) and not torch.equal(trained[4].weight, shared[4].weight)


def test_a_large_loss_or_an_idle_batch_is_no_fault(log):
    def seldom(logits, action, outcome):
        return 1e5 * factual(logits, action, outcome) if len(action) == 64 else logits.new_zeros(())

    assert len(cst.NeuralModel(seldom, training=replace(STOPPING, epochs=2)).fit(log).history_) == 2


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda z, a, y: z.square().mean(1), r"must return a scalar, not a tensor of shape \(64,\)"),
        (lambda z, a, y: z.mean().item(), "must return a scalar tensor, not float"),
        (lambda z, a, y: None, "must return a scalar tensor, not NoneType"),
        (lambda z, a, y: y.mean(), "does not depend on the logits"),
        (lambda z, a, y: z.detach().mean(), "does not depend on the logits"),
        (lambda z, a, y: z.round().mean(), "does not depend on the logits"),
        (lambda z, a, y, hidden: hidden.mean(), "does not depend on the logits"),
        (lambda z, a, y: z[z > 99].mean(), "gave NaN.*mean of no rows"),
        (lambda z, a, y: (z - z).sqrt().mean(), "gave NaN"),
        (lambda z, a: z.mean(), r"function of \(logits, action, outcome\)"),
        (lambda z, a, y, context: z.mean(), "missing a required argument: 'context'"),
        ("factual", "must be a function"),
    ],
)
def test_a_bad_loss_is_named(log, loss, message):
    with pytest.raises(ValueError, match=message):
        cst.NeuralModel(loss, training=SHORT).fit(log)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Linear(6, 3), "must be a function"),
        (lambda inputs, outputs: None, "must return a torch.nn.Module"),
        (lambda inputs, outputs: nn.Linear(inputs, 1), r"must map \(rows, 6\) to \(rows, 3\)"),
        (lambda inputs, outputs: nn.Linear(inputs, outputs).requires_grad_(False), "no parameters"),
    ],
)
def test_a_bad_network_is_named(log, network, message):
    with pytest.raises(ValueError, match=message):
        cst.CST(training=cst.Training(network=network)).fit(log)


def test_only_a_long_fit_shows_a_bar(log, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1e6)
    cst.CST(training=SHORT).fit(log)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    cst.CST(training=SHORT).fit(log)
    assert "Epochs" in capsys.readouterr().err


def test_a_layer_that_assigns_to_its_weights_goes_on_learning(log):
    class Assigning(nn.Linear):
        def forward(self, x):
            self.weight.data = self.weight.data.clamp(min=0)
            return super().forward(x)

    class InPlace(nn.Linear):
        def forward(self, x):
            self.weight.data.clamp_(min=0)
            return super().forward(x)

    ours, theirs = (output(cst.DirectMethod(training=replace(SHORT, network=n)), log) for n in (Assigning, InPlace))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_module_may_keep_a_layer_in_evaluation_mode(log):
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[0].eval()
            return self

    training = replace(SHORT, network=lambda i, o: Frozen(nn.BatchNorm1d(i), nn.Linear(i, o)))
    assert not cst.DirectMethod(training=training).fit(log)._network.module[0].running_mean.any()


def test_a_module_may_keep_a_tensor_that_it_computed(log):
    training = replace(SHORT, network=lambda i, o: nn.utils.spectral_norm(nn.Linear(i, o)))
    assert np.isfinite(output(cst.DirectMethod(training=training), log)).all()
