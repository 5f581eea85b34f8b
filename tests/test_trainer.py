"""Replicas are independent, and stay on their device."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import masked_sampling, random_log, with_dropout
from scipy import sparse
from sklearn.base import clone
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cst_lib as cst
from cst_lib.engine.trainer import Trainer
from cst_lib.learners.direct import factual_loss

PAPER = cst.Training.paper(4, 0.1, hidden=(16, 16), device="cpu")
STOPPING = cst.Training(hidden=(16, 16), epochs=25, learning_rate=0.03, patience=2, device="cpu")
MODELS = [
    cst.DirectMethod(),
    cst.UniformDM(),
    cst.CST(),
    cst.CST("soft", consistency=1.0),
    cst.CST(schedule="round", max_rounds=2),
    cst.HSIC(1.0),
    cst.HSIC([0.1, 10], kernel="linear", folds=2),
    cst.BanditNet(0.4),
    cst.NeuralModel(factual_loss),
]


def name(model):
    return re.sub(r" at 0x\w+", "", repr(model))


def output(model, log):
    return getattr(model, "predict_proba", getattr(model, "policy", None))(log.context)


@pytest.mark.parametrize("model", [*MODELS, cst.NeuralModel(masked_sampling)], ids=name)
@pytest.mark.parametrize(
    "training",
    [PAPER, STOPPING, replace(PAPER, network=with_dropout, validation_fraction=0.2)],
    ids=["paper", "early stopping", "own network"],
)
def test_a_replica_is_the_same_alone_and_stacked(model, training):
    logs = [random_log(rows, seed=rows) for rows in (150, 141, 70)]
    models = [clone(model).set_params(training=training, random_state=seed) for seed in range(3)]
    alone = [clone(m).fit(log) for m, log in zip(models, logs, strict=True)]
    for single, stacked, log in zip(alone, cst.fit_many(models, logs), logs, strict=True):
        assert len(single.history_) == len(stacked.history_)
        np.testing.assert_allclose(output(stacked, log), output(single, log), atol=1e-4)


def test_early_stopping_returns_the_best_epoch(log):
    training = replace(STOPPING, checkpoints=range(1, 26), refit=False)
    model = cst.DirectMethod(training=training, random_state=0).fit(log)
    best = model.history_["held_out_loss"].argmin() + 1
    assert len(model.history_) == best + 2 < 25
    np.testing.assert_array_equal(dict(model.staged_predict_proba(log.context))[best], model.predict_proba(log.context))


class DeviceWatch(TorchDispatchMode):
    """Collects the operations that touch a tensor off the meta device, other than to send it there."""

    def __init__(self):
        super().__init__()
        self.strays, self.calls = set(), []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sent = function in (torch.ops.aten._to_copy.default, torch.ops.aten.lift_fresh.default)
        tensors = [t for t in tree_leaves([args, kwargs, result]) if isinstance(t, torch.Tensor)]
        self.calls.append((function, [t.shape for t in tensors]))
        if not sent and any(t.device.type != "meta" for t in tensors):
            self.strays.add(function)
        return result


@pytest.mark.parametrize("model", [*MODELS, cst.CST("argmax")], ids=name)
@pytest.mark.parametrize(
    ("form", "classes", "training"), [(np.array, 2, PAPER), (np.array, 3, STOPPING), (sparse.csr_array, 2, STOPPING)]
)
def test_an_epoch_stays_on_the_device_and_never_reads_it(model, form, classes, training):
    """A meta tensor has no values, so any host synchronisation would raise."""
    dense = random_log(60, classes=classes, propensity=np.full(60, 1 / 3))
    log = cst.Log(form(dense.context), dense.action, dense.outcome, dense.propensity)
    model = clone(model).set_params(training=training, random_state=0)
    if form is not np.array and getattr(model, "consistency", 0):
        model.consistency = 0
    jobs = next(model.fit_plan(log))[:1] * 2
    trainer = Trainer(jobs, torch.device("meta"))
    with DeviceWatch() as watch:
        losses = [trainer.epoch(), *([trainer.held_out_loss()] if training is STOPPING else [])]
    assert len(watch.calls) > 20 and not watch.strays
    assert all(loss.is_meta and loss.shape == (2,) for loss in losses)


def operations_of_each_step(model, log, training):
    """All but the first, which also sends the epoch's indices. The log's last batch is short."""
    trainer = Trainer(next(clone(model).set_params(training=training).fit_plan(log))[:1] * 2, torch.device("meta"))
    update, ends = trainer._update, []
    trainer._update = lambda: (update(), ends.append(len(watch.calls)))
    with DeviceWatch() as watch:
        trainer.epoch()
    return [watch.calls[start:stop] for start, stop in pairwise(ends)]


def uploads(calls):
    return sum(function is torch.ops.aten.lift_fresh.default for function, _ in calls)  # as from_numpy gives


@pytest.mark.parametrize("model", MODELS[:-1], ids=name)
def test_every_dense_step_has_the_same_shapes_and_sends_nothing(model):
    log = random_log(50, propensity=np.full(50, 1 / 3))
    steps = operations_of_each_step(model, log, replace(PAPER, batch_size=11))
    assert len(steps) > 1 and all(step == steps[0] for step in steps) and not uploads(steps[0])


def test_a_sparse_step_sends_one_array(log):
    log = cst.Log(sparse.csr_array(log.context), log.action, log.outcome)
    assert list(map(uploads, operations_of_each_step(cst.CST(), log, PAPER))) == [1, 1]


@pytest.mark.parametrize("model", [cst.HSIC(1.0), cst.CST(consistency=1.0), cst.NeuralModel(factual_loss)], ids=name)
def test_a_users_network_stays_on_the_device_too(model, log):
    jobs = next(model.set_params(training=replace(STOPPING, network=with_dropout)).fit_plan(log)) * 2
    trainer = Trainer(jobs, torch.device("meta"))
    with torch.no_grad(), DeviceWatch() as watch:
        assert trainer.epoch().is_meta and trainer.held_out_loss().is_meta
    assert not watch.strays


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_seed_fixes_own_losses_and_networks_on_cuda(log):
    state, training = torch.cuda.get_rng_state(), replace(PAPER, network=with_dropout, device="cuda")
    twice = [output(cst.NeuralModel(masked_sampling, training=training, random_state=0).fit(log), log) for _ in "12"]
    np.testing.assert_allclose(*twice, atol=1e-5)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize(
    "setting",
    [
        {"device": "tpu"},
        {"device": "meta"},
        {"epochs": 0},
        {"learning_rate": np.nan},
        {"optimizer": "lion"},
        {"hidden": ()},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        cst.Training(**setting)


def test_an_absent_gpu_is_named(log):
    with pytest.raises(ValueError, match="'cuda:99' is not available"):
        cst.CST(training=cst.Training(device="cuda:99")).fit(log)


@pytest.mark.parametrize("rate", [50.0, 1e12])
def test_divergence_is_an_error(log, rate):
    model = cst.DirectMethod(training=cst.Training.paper(20, rate), random_state=0)
    with pytest.raises(ValueError, match="diverged.*learning_rate"):
        model.fit(log)
    with pytest.raises(ValueError, match="not fitted"):
        model.predict_proba(log.context)


def test_a_diverging_candidate_loses_and_leaves_its_stack_alone(log):
    def losses(grid):
        model = cst.HSIC(grid, kernel="linear", folds=2, training=PAPER, random_state=0).fit(log)
        return model.validation_["loss"].to_numpy()

    wild, tame = losses([0.1, 1e12]), losses([0.1, 1])
    assert np.isinf(wild[2:]).all()
    np.testing.assert_allclose(wild[:2], tame[:2], atol=1e-6)


def test_training_leaves_torchs_state_as_it_was(log):
    state = torch.get_rng_state()
    cst.CST(training=PAPER).fit(log)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.tensor(1e-30) * 1e-10 > 0
