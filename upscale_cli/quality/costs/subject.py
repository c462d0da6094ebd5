"""A model as `bench` sees it: at one scale, with network options, trained or not."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from upscale_cli import catalog
from upscale_cli.engine.loader import Engine
from upscale_cli.errors import UsageError, needs_torch
from upscale_cli.options import DEFAULT_SCALE, EngineOptions, usual_scale

if TYPE_CHECKING:
    from upscale_cli.networks.network import Network

_COUNTS = ("params", "static_params", "macs", "static_macs")


class OtherScale(UsageError):
    """The model is sound, but not made for the scale that was asked for."""


def native_scale(model: str, scales: tuple[int, ...], asked: int | None) -> int:
    """The scale asked for; without one, the default or else a file's own."""
    if asked is None:
        return usual_scale(scales)
    if asked not in scales:
        raise OtherScale(f"{model} enlarges only by {', '.join(map(str, scales))}")
    return asked


@dataclass(frozen=True)
class Subject:
    model: str  # a name or a path
    scale: int | None = None  # None: the default, or a file's own
    assignments: tuple[str, ...] = ()  # network options, as KEY=VALUE

    def engine(self, options: EngineOptions) -> Engine:
        options = replace(options, model=self.model)
        return (
            Engine.of(self._network(), options)
            if self._untrained(catalog.find(self.model))
            else Engine(options)
        )

    def count(self, width: int, height: int) -> tuple[dict[str, Any], dict[str, dict[str, int]]]:
        """The scale and the cost of an input of that size, and the same cost by block."""
        model = catalog.find(self.model)
        untrained = self._untrained(model)
        blocks = {}
        if not model.interpolation:
            needs_torch("counting a network's layers")
        if model.foreign:
            from upscale_cli.networks import community
            from upscale_cli.quality.costs.complexity import foreign_costs

            foreign = community.load(model.foreign)
            scale = native_scale(self.model, (foreign.scale,), self.scale)
            blocks = foreign_costs(foreign, width, height)
            run, stored = sum(cost.macs for cost in blocks.values()), None
        elif model.files or untrained:
            from upscale_cli.quality.costs.complexity import drawn_costs

            network = self._network()
            scale, blocks = network.scale, drawn_costs(network, width, height)
            run = round(network.graph().macs * width * height)
            stored = None if untrained else sum(tensor.numel() for tensor in network.state_dict().values())
        else:
            scale, run, stored = native_scale(self.model, model.scales, self.scale), 0, 0
        total = {key: sum(getattr(cost, key) for cost in blocks.values()) for key in _COUNTS}
        extras = {"stored_params": stored, "run_macs": run, "flops": 2 * total["macs"]}
        return {"scale": scale} | total | extras, {name: asdict(cost) for name, cost in blocks.items()}

    def _untrained(self, model: catalog.Card) -> bool:
        if model.network and self.model.lower() in catalog.BUILT_IN:
            return bool(self.assignments) or (self.scale or DEFAULT_SCALE) not in model.files
        if self.assignments:
            raise UsageError(f"--set changes {', '.join(catalog.NETWORKS)}, but not {self.model}")
        return False

    def _network(self) -> "Network":
        from upscale_cli.networks.build import build, parse_options
        from upscale_cli.networks.files import load

        model = catalog.find(self.model)
        if self._untrained(model):
            return build(
                str(model.network), self.scale or DEFAULT_SCALE, parse_options(self.assignments)
            ).eval()
        return load(model.files[native_scale(self.model, model.scales, self.scale)])
