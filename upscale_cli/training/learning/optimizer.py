"""SOAP (Vyas et al., 2024) and Adam over one flat buffer, with no step that a CUDA graph cannot hold.

SOAP is Adam in the eigenbases of each kernel's gradient covariances. Kernels of one shape are stacked, so
a step costs a few batched products however deep the network is. Adam is the case with no bases.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, distributed, nn

from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.training.recipes import Recipe


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, has_native_bf16(device), cache_enabled=False)


def _matrix_shape(parameter: Tensor) -> tuple[int, ...]:
    return (len(parameter), parameter[0].numel()) if parameter.ndim > 1 else ()


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([_in_memory_order(tensor).reshape(-1) for tensor in tensors])


def share_one_buffer(network: nn.Module) -> tuple[list[nn.Parameter], Tensor]:
    """Make the parameters channels-last views of one buffer, vectors first and then kernels by shape."""
    parameters = sorted(network.parameters(), key=_matrix_shape)
    buffer = flatten([parameter.detach() for parameter in parameters])
    for parameter, piece in zip(parameters, buffer.split([p.numel() for p in parameters]), strict=True):
        view = piece.view(_in_memory_order(parameter).shape)
        parameter.data = view.permute(0, 3, 1, 2) if view.ndim == 4 else view
    return parameters, buffer


def _next_basis(covariance: Tensor, basis: Tensor) -> Tensor:
    """One round of orthogonal iteration. Cholesky QR, because a GPU batches it and does not batch QR."""
    home = basis.device
    place = "cpu" if home.type == "mps" else home  # Apple's GPUs have no float64
    covariance, basis = covariance.to(place).double(), basis.to(place).double()
    trace = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    columns = covariance @ basis / (trace + 1e-30) + 1e-6 * basis  # the shift bounds the condition number
    order = (basis * columns).sum(1, keepdim=True).argsort(descending=True, stable=True)
    columns = columns.take_along_dim(order, 2)
    upper = torch.linalg.cholesky_ex(columns.mT @ columns, upper=True).L
    return torch.linalg.solve_triangular(upper, columns, upper=True, left=False).float().to(home)


class _Stack:
    """Kernels of one shape: their place in the buffer, their covariances and their bases."""

    def __init__(self, start: int, shape: tuple[int, ...], device: torch.device) -> None:
        count, rows, columns = self.shape = shape
        self.span = slice(start, start + count * rows * columns)
        self.left, self.right = (torch.eye(n, device=device).repeat(count, 1, 1) for n in (rows, columns))
        self.left_covariance, self.right_covariance = (
            torch.zeros_like(self.left),
            torch.zeros_like(self.right),
        )

    def of(self, buffer: Tensor) -> Tensor:
        return buffer[self.span].view(self.shape)


class Optimizer:
    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        parameters, weights = share_one_buffer(network.requires_grad_())
        self.parameters = parameters
        self.weights, self.recipe, soap = weights, recipe, recipe.optimizer == "soap"
        self.betas = (0.95, 0.99) if soap else (0.9, 0.999)
        self.epsilon = 1e-12 if soap else 1e-8
        self.mean, self.square, self.averaged = (
            torch.zeros_like(weights),
            torch.zeros_like(weights),
            weights.clone(),
        )
        self.count, self.rate = weights.new_zeros(()), weights.new_zeros(())
        start = self.vectors = sum(p.numel() for p in parameters if p.ndim < 2)
        self.stacks: list[_Stack] = []
        for shape, group in groupby(parameters, _matrix_shape):
            if shape and soap:
                self.stacks.append(_Stack(start, (len(list(group)), *shape), weights.device))
                start = self.stacks[-1].span.stop

    def state(self) -> dict[str, Tensor]:
        """Everything that a step changes, by reference."""
        own = {name: getattr(self, name) for name in ("weights", "averaged", "mean", "square", "count")}
        names = ("left", "right", "left_covariance", "right_covariance")
        return own | {f"{i}.{name}": getattr(s, name) for i, s in enumerate(self.stacks) for name in names}

    def descend(self, loss: Tensor) -> None:
        """One step, which all processes take together."""
        gradient = flatten(torch.autograd.grad(loss, self.parameters))
        if distributed.is_initialized():
            distributed.all_reduce(gradient.div_(distributed.get_world_size()))
        with torch.no_grad():
            self._step(gradient)

    def _step(self, gradient: Tensor) -> None:
        """Overwrites `gradient`."""
        (beta1, beta2), recipe = self.betas, self.recipe
        if recipe.clip:
            gradient *= (recipe.clip / gradient.norm()).clamp(max=1)
        for stack in self.stacks:
            g = stack.of(gradient)
            stack.left_covariance.baddbmm_(g, g.mT, beta=beta2)
            stack.right_covariance.baddbmm_(g.mT, g, beta=beta2)
            torch.bmm(stack.left.mT @ g, stack.right, out=g)
        self.count += 1
        self.mean.lerp_(gradient, 1 - beta1)
        self.square.lerp_(gradient.square(), 1 - beta2)
        update = self.mean / (1 - beta1**self.count)
        update /= (self.square / (1 - beta2**self.count)).sqrt_().add_(self.epsilon)
        for stack in self.stacks:
            torch.bmm(stack.left @ stack.of(update), stack.right.mT, out=stack.of(update))
        update[self.vectors :].add_(self.weights[self.vectors :], alpha=recipe.weight_decay)
        self.weights -= update * self.rate
        self.averaged.lerp_(self.weights, (9 / (self.count + 8)).clamp(min=1 - recipe.average))

    def renew_bases(self, step: int) -> None:
        """Call after every step. Often at first, while the bases are far from settled."""
        if step % (10 if step <= 100 else 40 if step <= 2000 else 80):
            return
        for stack in self.stacks:
            left = _next_basis(stack.left_covariance, stack.left)
            right = _next_basis(stack.right_covariance, stack.right)
            turn_left, turn_right = left.mT @ stack.left, stack.right.mT @ right
            stack.of(self.mean).copy_(turn_left @ stack.of(self.mean) @ turn_right)
            stack.of(self.square).copy_(turn_left.square() @ stack.of(self.square) @ turn_right.square())
            stack.left.copy_(left)
            stack.right.copy_(right)
