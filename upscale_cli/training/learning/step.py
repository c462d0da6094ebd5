"""One training step, all on the device: crop, forward, backward, update. A GPU replays it as a graph."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed

from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.networks.network import Network
from upscale_cli.training.data.pool import Pool, Round
from upscale_cli.training.learning.optimizer import Optimizer, flatten, share_one_buffer
from upscale_cli.training.recipes import Recipe


def take_crops(tiles: Tensor, crops: Tensor, side: int, scale: int) -> Tensor:
    """Flipped and turned crops as channels-last RGB 0-1, in one gather."""
    tile, top, left, turn = crops[:, :, None, None].unbind(1)
    ramp = torch.arange(side * scale, device=tiles.device)
    rows = torch.where(turn & 1 > 0, ramp.flip(0)[:, None], ramp[:, None])
    columns = torch.where(turn & 2 > 0, ramp.flip(0), ramp)
    rows, columns = torch.where(turn & 4 > 0, columns, rows), torch.where(turn & 4 > 0, rows, columns)
    return (tiles[tile, top * scale + rows, left * scale + columns] / 255).permute(0, 3, 1, 2)


def measure(result: Tensor, truth: Tensor, recipe: Recipe, polishing: Tensor) -> Tensor:
    error = result - truth
    if recipe.chroma != 1:
        luma = (0.299 * error[:, 0] + 0.587 * error[:, 1] + 0.114 * error[:, 2])[:, None]
        error = torch.lerp(luma, error, recipe.chroma)
    plain = error.abs().mean() if recipe.loss == "l1" else error.square().mean()
    if not recipe.polish:
        return plain
    # L1 learns faster, but this is closer to what a mean of PSNRs rewards.
    return torch.lerp(plain, (error.square().mean((1, 2, 3)) + 1e-7).sqrt().mean(), polishing)


class Stepper:
    def __init__(self, network: Network, pool: Pool, device: torch.device, compiled: bool) -> None:
        self.network, self.pool, self.device, self.recipe = (
            network.to(device).train(),
            pool,
            device,
            pool.recipe,
        )
        self.parameters, weights = share_one_buffer(network.requires_grad_())
        self.optimizer = Optimizer(self.parameters, weights, self.recipe)
        self.loss_sum, self.polishing = weights.new_zeros(()), weights.new_zeros(())
        self.world, self.rank = (
            (distributed.get_world_size(), distributed.get_rank()) if distributed.is_initialized() else (1, 0)
        )
        self.take_crops, self.measure = take_crops, measure
        if compiled:
            for block in network.repeated():
                block.compile(dynamic=False)
            self.take_crops, self.measure = (torch.compile(f, dynamic=False) for f in (take_crops, measure))  # type: ignore[assignment]
        self.run: Callable[[], None] | None = None

    def load(self, data: Round) -> None:
        small, sharp = torch.from_numpy(data.small), torch.from_numpy(data.sharp)
        self.table = torch.from_numpy(data.crops[:, self.rank :: self.world]).to(self.device)
        if self.run and self.device.type == "cuda":  # the graph reads fixed addresses
            self.small.copy_(small)
            self.sharp.copy_(sharp)
        else:
            self.small: Tensor = small.to(self.device)
            self.sharp: Tensor = sharp.to(self.device)
            self.crops = self.table[0].clone()
        self.run = self.run or (
            self._capture() if self.device.type == "cuda" and self.world == 1 else self._step
        )

    def __call__(self, step: int, progress: float) -> None:
        assert self.run
        self.crops.copy_(self.table[step % self.pool.steps])
        self.optimizer.rate.fill_(self.recipe.rate(step, progress))
        self.polishing.fill_(progress > 1 - self.recipe.polish)
        self.run()

    def take_loss(self) -> float:
        """The sum of the losses since the last call. Waits for the device."""
        total = self.loss_sum.item()
        self.loss_sum.zero_()
        return total

    def _step(self) -> None:
        small = self.take_crops(self.small, self.crops, self.pool.crop, 1)
        sharp = self.take_crops(self.sharp, self.crops, self.pool.crop, self.pool.scale)
        with torch.autocast(
            self.device.type, torch.bfloat16, has_native_bf16(self.device), cache_enabled=False
        ):
            result = self.network(small)
        loss = self.measure(result, sharp, self.recipe, self.polishing)
        gradient = flatten(torch.autograd.grad(loss, self.parameters))
        if self.world > 1:
            distributed.all_reduce(gradient.div_(self.world))
        with torch.no_grad():
            self.optimizer.step(gradient)
            self.loss_sum += loss

    def _capture(self) -> Callable[[], None]:
        torch.backends.cudnn.benchmark = True
        state = [*self.optimizer.state().values(), self.loss_sum]
        before = [tensor.clone() for tensor in state]
        stream, graph = torch.cuda.Stream(self.device), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # compiling and choosing kernels cannot be captured
            for _ in range(3):
                self._step()
        with torch.cuda.graph(graph, stream=stream):
            self._step()
        for tensor, value in zip(state, before, strict=True):
            tensor.copy_(value)
        return graph.replay
