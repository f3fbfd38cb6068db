"""Per-network optimizers, with a learning-rate schedule and the sparsity penalty of Network Slimming.

The schedules are functions of the training progress, which a budget in minutes measures by the clock, so
`torch.optim.lr_scheduler`, which counts steps, does not apply. `torch.optim.Muon` is not used because it
orthogonalizes in bfloat16, which most CPUs only emulate.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

SPARSITY_WEIGHT = 1e-4
"""The weight of the L1 penalty on BatchNorm scales, which separates the channels that pruning can remove."""

MUON_MOMENTUM = 0.9
MUON_WEIGHT_DECAY = 0.03
MUON_UPDATE_RMS = 0.2
"""The RMS of a typical AdamW update. Muon's is scaled to it, so that both use one learning rate."""
MUON_MIN_MATRIX_SIZE = 16
"""Weights with fewer rows or columns are optimized by AdamW."""
ADAMW_BETAS = (0.9, 0.98)
WARMUP_STEPS = 20
DECAY_FRACTION = 0.7
"""The final fraction of training during which the learning rate falls linearly to 0."""

NEWTON_SCHULZ_ITERATIONS = 4
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class NetworkOptimizer(ABC):
    """Updates one network with one or more named torch optimizers, which partition its parameters."""

    def __init__(self, network: nn.Module, torch_optimizers: Mapping[str, torch.optim.Optimizer]) -> None:
        self._network = network
        self._torch_optimizers = torch_optimizers
        self._batch_norm_scales = [layer.weight for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]

    def minimize_loss(self, loss: Tensor, step: int, progress: float) -> None:
        """Compute the gradients of `loss` and apply them."""
        self.compute_gradients(loss)
        self.apply_gradients(step, progress)

    def compute_gradients(self, loss: Tensor) -> list[Tensor]:
        """Backpropagate `loss`, and return the network's gradient tensors, which the caller may modify in place."""
        self._network.zero_grad()
        loss.backward()
        return [parameter.grad for parameter in self._network.parameters() if parameter.grad is not None]

    @torch.no_grad()
    def apply_gradients(self, step: int, progress: float) -> None:
        """Add the sparsity penalty and update the parameters. `progress` is the completed fraction of training."""
        for scale in self._batch_norm_scales:
            scale.grad.add_(scale.sign(), alpha=SPARSITY_WEIGHT)  # type: ignore[union-attr]
        factor = self._compute_learning_rate_factor(step, progress)
        for optimizer in self._torch_optimizers.values():
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor
            optimizer.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state as flat tensors, keyed by `{optimizer name}.{parameter index}.{state name}`."""
        return {
            f"{optimizer_name}.{index}.{state_name}": tensor
            for optimizer_name, optimizer in self._torch_optimizers.items()
            for index, state in optimizer.state_dict()["state"].items()
            for state_name, tensor in state.items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`.

        Unlike torch's method, this gives each tensor its parameter's memory layout, as fused AdamW requires. The
        state of another type of optimizer is ignored, so a checkpoint that has one resumes with zero momentum.
        """
        if not {key.split(".")[0] for key in tensors} <= self._torch_optimizers.keys():
            return
        for key, tensor in tensors.items():
            optimizer_name, index, state_name = key.split(".")
            optimizer = self._torch_optimizers[optimizer_name]
            parameter = optimizer.param_groups[0]["params"][int(index)]
            template = tensor if state_name == "step" else parameter
            optimizer.state[parameter][state_name] = torch.empty_like(template, device=parameter.device).copy_(tensor)

    @abstractmethod
    def _compute_learning_rate_factor(self, step: int, progress: float) -> float: ...


class ScheduledOptimizer(NetworkOptimizer):
    """One torch optimizer, whose learning rate is multiplied by `schedule(progress)`."""

    def __init__(
        self, network: nn.Module, torch_optimizer: torch.optim.Optimizer, schedule: Callable[[float], float]
    ) -> None:
        super().__init__(network, {"base": torch_optimizer})
        self._schedule = schedule

    def _compute_learning_rate_factor(self, step: int, progress: float) -> float:
        return self._schedule(progress)


class MuonOptimizer(NetworkOptimizer):
    """Muon for the hidden weight matrices and AdamW for the other parameters, with a trapezoidal schedule.

    In a run of minutes, Muon reaches an accuracy that AdamW alone does not.
    """

    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        weights = [layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        matrices = [weight for weight in weights if min(weight.flatten(1).shape) >= MUON_MIN_MATRIX_SIZE]
        matrix_ids = {id(matrix) for matrix in matrices}
        other_parameters = [parameter for parameter in network.parameters() if id(parameter) not in matrix_ids]
        adamw = torch.optim.AdamW(other_parameters, learning_rate, betas=ADAMW_BETAS, weight_decay=0, fused=True)
        super().__init__(network, {"base": adamw, "muon": _Float32Muon(matrices, learning_rate)})

    def _compute_learning_rate_factor(self, step: int, progress: float) -> float:
        return min((step + 1) / WARMUP_STEPS, (1 - progress) / DECAY_FRACTION, 1)


class _Float32Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum with decoupled weight decay (Jordan et al., 2024)."""

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float) -> None:
        # An explicit group, because torch rejects an empty parameter list and a small network may have no matrix.
        super().__init__([{"params": list(matrices)}], {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every matrix from its gradient."""
        (group,) = self.param_groups
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(weight)
            momentum = state["momentum_buffer"].lerp_(weight.grad, 1 - MUON_MOMENTUM)
            update = weight.grad.lerp(momentum, MUON_MOMENTUM).flatten(1)
            update_scale = MUON_UPDATE_RMS * max(update.shape) ** 0.5
            weight.mul_(1 - group["lr"] * MUON_WEIGHT_DECAY)
            weight.sub_(_orthogonalize_matrix(update).view(weight.shape), alpha=group["lr"] * update_scale)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Bring every singular value close to 1 by Newton-Schulz iteration.

    Each iteration is a polynomial in the small Gram matrix, so only the first and last products involve the longer
    dimension.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T.contiguous()
    # The gradient of a layer with zeroed BatchNorm scales is small enough to underflow when squared.
    matrix = matrix / matrix.abs().max().clamp(min=1e-30)
    gram = matrix @ matrix.T
    gram_norm = gram.norm().clamp(min=1)  # The norm is below 1 only if the previous clamp was active.
    gram = gram / gram_norm
    identity = torch.eye(len(gram), device=gram.device)
    product = identity / gram_norm.sqrt()
    constant, linear, quadratic = NEWTON_SCHULZ_COEFFICIENTS
    for remaining_iterations in reversed(range(NEWTON_SCHULZ_ITERATIONS)):
        polynomial = torch.addmm(constant * identity + linear * gram, gram, gram, alpha=quadratic)
        product = polynomial @ product
        if remaining_iterations:
            gram = polynomial @ gram @ polynomial
    return product @ matrix
