"""One training step, all on the device: crop, forward, backward, update. A GPU replays it as a graph."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed

from upscale_cli.networks.network import Network
from upscale_cli.networks.photo import Photo
from upscale_cli.training.data.pool import Pool, Round
from upscale_cli.training.learning.objective import Objective
from upscale_cli.training.learning.optimizer import Optimizer, mixed_precision

ESTIMATOR_WEIGHT = 0.02  # it shares no weights with the rest, so this only keeps it clear of the clipping


def take_crops(tiles: Tensor, crops: Tensor, side: int, scale: int) -> Tensor:
    """Flipped and turned crops as channels-last RGB 0-1, in one gather."""
    tile, top, left, turn = crops[:, :, None, None].unbind(1)
    ramp = torch.arange(side * scale, device=tiles.device)
    rows = torch.where(turn & 1 > 0, ramp.flip(0)[:, None], ramp[:, None])
    columns = torch.where(turn & 2 > 0, ramp.flip(0), ramp)
    rows, columns = torch.where(turn & 4 > 0, columns, rows), torch.where(turn & 4 > 0, rows, columns)
    return (tiles[tile, top * scale + rows, left * scale + columns] / 255).permute(0, 3, 1, 2)


class Stepper:
    def __init__(self, network: Network, pool: Pool, objective: Objective, compiled: bool) -> None:
        self.pool, self.objective, self.device, self.recipe = pool, objective, objective.device, pool.recipe
        self.network = network.to(self.device).train()
        self.optimizer = Optimizer(network, self.recipe)
        self.loss_sum = torch.zeros((), device=self.device)
        self.world, self.rank = (
            (distributed.get_world_size(), distributed.get_rank()) if distributed.is_initialized() else (1, 0)
        )
        self.take_crops = take_crops
        if compiled:
            # Torch's cache overlooks how weights are aligned, which in our one buffer depends on the scale.
            torch.compiler.config.cache_key_tag = str(len(self.optimizer.weights))
            for block in network.repeated():
                block.compile(dynamic=False)
            self.take_crops = torch.compile(take_crops, dynamic=False)  # type: ignore[assignment]
        self.run: Callable[[], None] | None = None

    def load(self, data: Round) -> None:
        tiles = [torch.from_numpy(part) for part in (data.small, data.sharp, data.levels)]
        self.table = torch.from_numpy(data.crops[:, self.rank :: self.world]).to(self.device)
        if self.run and self.device.type == "cuda":  # the graph reads fixed addresses
            for held, part in zip(self.tiles, tiles, strict=True):
                held.copy_(part)
        else:
            self.tiles: list[Tensor] = [part.to(self.device) for part in tiles]
            self.crops = self.table[0].clone()
        self.run = self.run or (
            self._capture() if self.device.type == "cuda" and self.world == 1 else self._step
        )

    def __call__(self, step: int, progress: float) -> None:
        assert self.run
        self.crops.copy_(self.table[step % self.pool.steps])
        self.optimizer.rate.fill_(self.recipe.rate(step, progress))
        self.objective.polishing.fill_(progress > 1 - self.recipe.polish)
        self.run()

    def take_loss(self) -> float:
        """The sum of the losses since the last call. Waits for the device."""
        total = self.loss_sum.item()
        self.loss_sum.zero_()
        return total

    def _step(self) -> None:
        network, crops = self.network, self.crops
        small = self.take_crops(self.tiles[0], crops, self.pool.crop, 1)
        sharp = self.take_crops(self.tiles[1], crops, self.pool.crop, self.pool.scale)
        misjudged: Tensor | float = 0
        with mixed_precision(self.device):
            if isinstance(network, Photo):
                true, told = self.tiles[2][crops[:, 0]].chunk(2, 1)
                result, guess = network(small, told), network.estimator(network.centred(small))
                misjudged = ESTIMATOR_WEIGHT * (guess - true).abs().mean()
            else:
                result = network(small)
        loss = self.objective.loss(result, sharp, crops[:, 1:3] + crops[:, ::3])
        self.optimizer.descend(loss + misjudged)
        self.loss_sum += loss.detach()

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
