import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge

from efface._data.dataset import read_rows
from efface._numerics.networks import CPU, Examples, Probe
from efface.auditing.adversaries.models import gaussian_kernel, solve_kernel
from efface.eraser.steps import CrossEntropyAscent, ProbeProjection
from efface.methods.inlp import projection_step
from tests.data import coin, noise

NO_FLOOR = np.full((1, 1), 1e-30)
shapes = st.lists(st.integers(8, 24), max_size=3)


def random_layers(widths, seed=0):
    rng = np.random.default_rng(seed)
    pairs = itertools.pairwise(widths)
    return tuple(array for shape in pairs for array in (rng.normal(size=shape) / 3, rng.random(shape[1])))


def forward(layers, x):
    for index in range(0, len(layers), 2):
        x = (x.relu() if index else x) @ torch.as_tensor(layers[index]) + torch.as_tensor(layers[index + 1])
    return x


def gradient(value, x):
    return torch.autograd.grad(value.sum(), x, retain_graph=True)[0]


@given(shapes, st.integers(0, 99))
def test_closed_form_equals_autograd_on_equation_6(hidden, seed):
    layers, X = random_layers([6, *hidden, 1], seed), noise(20, 6, seed).astype(float)
    x = torch.tensor(X, requires_grad=True)
    f = forward(layers, x)
    loss = (torch.nn.functional.logsigmoid(f) - torch.nn.functional.logsigmoid(-f)) ** 2 / 2  # equation 5
    expected = x - gradient(loss, x) / (gradient(f, x).square().sum(1, keepdim=True) + 1e-30)
    np.testing.assert_allclose(ProbeProjection(layers, NO_FLOOR)(X), expected.detach(), rtol=1e-7, atol=1e-7)


def test_many_classes_project_the_top_logit():
    layers, X = random_layers([6, 16, 4]), noise(50, 6).astype(float)
    x = torch.tensor(X, requires_grad=True)
    top = forward(layers, x).max(1, keepdim=True).values
    slope = gradient(top, x)
    expected = x - top * slope / slope.square().sum(1, keepdim=True)
    np.testing.assert_allclose(ProbeProjection(layers, NO_FLOOR)(X), expected.detach(), atol=1e-9)


def test_linear_probe_gives_equation_9_and_inlps_step():
    X, theta = noise(30, 5).astype(float), np.arange(1.0, 6)[:, None]
    moved = ProbeProjection((theta, np.zeros(1)), NO_FLOOR)(X)
    np.testing.assert_allclose(moved, X - (X @ theta) / (theta.T @ theta) * theta.T, atol=1e-12)
    np.testing.assert_allclose(moved, projection_step(theta / np.linalg.norm(theta))(X), atol=1e-12)


@pytest.mark.parametrize("outputs", [1, 3])
def test_cross_entropy_step_equals_autograd_on_equation_1(outputs):
    layers, X = random_layers([6, 16, outputs]), noise(40, 6).astype(float)
    x = torch.tensor(X, requires_grad=True)
    logits = forward(layers, x)
    logits = torch.cat([0 * logits, logits], 1) if outputs == 1 else logits
    loss = torch.nn.functional.cross_entropy(logits, logits.argmax(1), reduction="sum")
    moved = CrossEntropyAscent(layers, np.full((1, 1), 0.7))(X)
    np.testing.assert_allclose(moved, (x + 0.7 * gradient(loss, x)).detach(), atol=1e-9)


def test_row_with_no_gradient_stays_where_it_is():
    asleep = (np.ones((3, 4)), np.full(4, -100.0), np.ones((4, 1)), np.ones(1))
    np.testing.assert_array_equal(ProbeProjection(asleep, np.full((1, 1), 1e-8))(np.eye(3)), np.eye(3))


@pytest.mark.parametrize("kind", ["two", "many", "quantity"])
def test_written_out_training_equals_torch(kind):
    X = noise(64, 5)
    data = read_rows(X, {"two": coin(64), "many": coin(64, sides=4), "quantity": X[:, 0] ** 2}[kind])
    examples = Examples.of(data)
    probe = Probe(5, [7, 6], examples, np.random.default_rng(0))
    reference = [torch.tensor(array, requires_grad=True) for array in probe.snapshot()]
    adam = torch.optim.AdamW(reference, lr=0.01, weight_decay=0.1)
    functional, target = torch.nn.functional, torch.tensor(examples.targets)
    loss = {
        "two": functional.binary_cross_entropy_with_logits,
        "many": functional.cross_entropy,
        "quantity": lambda output, target: functional.mse_loss(output, target) / 2,
    }[kind]
    for _ in range(10):
        outputs = probe.forward(X)
        probe.backward(outputs, examples.loss_grad(outputs[-1], np.arange(64)))
        probe.update(0.01, 0.1)
        adam.zero_grad()
        loss(forward(reference, torch.tensor(X)), target).backward()
        adam.step()
    for ours, theirs in zip(probe.layers, reference, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


@pytest.mark.parametrize("size", [1, 600])
def test_kernel_solve_agrees_with_scikit_learn(size):
    rows, targets = noise(size, 8), noise(size, 2, seed=1)
    ours = solve_kernel(gaussian_kernel(rows, rows, 0.1, CPU), np.ones(size), targets, CPU)
    np.testing.assert_allclose(
        ours, KernelRidge(kernel="rbf", gamma=0.1).fit(rows, targets).dual_coef_, atol=0.1
    )
