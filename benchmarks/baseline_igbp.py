"""The speed yardstick: IGBP as the paper's appendix D.1 gives it, in everyday PyTorch."""

import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 4  # the authors stop a probe early, after at most 10


def train_probe(X: torch.Tensor, z: torch.Tensor) -> nn.Module:
    probe = nn.Sequential(nn.Linear(X.shape[1], X.shape[1]), nn.ReLU(), nn.Linear(X.shape[1], 1))
    optimizer = torch.optim.AdamW(probe.parameters(), lr=2e-4)
    for _ in range(EPOCHS):
        for rows, labels in DataLoader(TensorDataset(X, z), batch_size=256, shuffle=True):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(probe(rows)[:, 0], labels).backward()
            optimizer.step()
    return probe


def project(probe: nn.Module, X: torch.Tensor) -> torch.Tensor:
    batches = []
    for (rows,) in DataLoader(TensorDataset(X), batch_size=256):
        logits = probe(rows.requires_grad_())
        (slope,) = torch.autograd.grad(logits.sum(), rows)
        batches.append((rows - logits * slope / slope.square().sum(1, keepdim=True)).detach())
    return torch.cat(batches)


def seconds_per_100_rounds(X: np.ndarray, z: np.ndarray, train_rows: int, rounds: int = 10) -> float:
    """Train on the first train_rows rows and project them all, as each round must."""
    vectors = torch.tensor(X)
    labels = torch.tensor(np.unique(z, return_inverse=True)[1]).float()[:train_rows]
    train_probe(vectors[:256], labels[:256])  # warm-up
    start = time.perf_counter()
    for _ in range(rounds):
        vectors = project(train_probe(vectors[:train_rows], labels), vectors)
    return (time.perf_counter() - start) * 100 / rounds
