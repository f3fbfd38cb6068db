import pytest
import torch
from torch import nn

from rscs6d_training.optimizers import MuonOptimizer, ScheduledOptimizer


def build_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, 1))


def create_muon(network):
    return MuonOptimizer(network, 0.01)


def create_sgd(network):
    return ScheduledOptimizer(network, torch.optim.SGD(network.parameters(), 0.1, 0.9), lambda progress: 1 - progress)


def train_network(network, optimizer, inputs, step_count):
    for _ in range(step_count):
        loss = (network(inputs) - inputs[:, :1]).square().mean()
        optimizer.minimize_loss(loss, step=99, progress=0.1)
    return loss.item()


@pytest.mark.parametrize("create_optimizer", [create_muon, create_sgd])
def test_restored_optimizer_matches_original(create_optimizer):
    original_network = build_network()
    restored_network = build_network()
    inputs = torch.randn(64, 20)
    original_optimizer = create_optimizer(original_network)
    restored_optimizer = create_optimizer(restored_network)
    early_loss = train_network(original_network, original_optimizer, inputs, 3)

    restored_network.load_state_dict(original_network.state_dict())
    restored_optimizer.load_state_dict(original_optimizer.state_dict())
    restored_loss = train_network(restored_network, restored_optimizer, inputs, 40)
    assert restored_loss == train_network(original_network, original_optimizer, inputs, 40)
    assert restored_loss < early_loss / 10


@pytest.mark.parametrize("gradient_scale", [0, 1e-43, 1e-41, 1e-35, 1e-13, 1])
def test_muon_keeps_weights_finite_when_gradients_underflow(gradient_scale):
    layer = nn.Linear(64, 16)
    create_muon(layer).minimize_loss(gradient_scale * layer(torch.randn(32, 64)).square().sum(), step=99, progress=0.1)
    assert layer.weight.abs().max() < 1


def test_state_of_another_optimizer_type_is_ignored():
    network = build_network()
    muon = create_muon(network)
    train_network(network, muon, torch.randn(64, 20), 3)
    sgd = create_sgd(network)
    sgd.load_state_dict(muon.state_dict())
    assert muon.state_dict()
    assert not sgd.state_dict()
