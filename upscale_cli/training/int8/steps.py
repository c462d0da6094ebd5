"""What a byte stands for in each map of an int8 form."""

from collections import defaultdict

import numpy as np

from upscale_cli.networks.graph import Graph, Node

Range = tuple[np.ndarray, np.ndarray]  # each channel's lowest and highest value

_MOVES = ("relu", "maxpool", "repeat", "bilinear", "shuffle")  # these keep their input's bytes
_CURVES = {"sigmoid": (-6, 6), "gelu": (-3.5, np.inf), "silu": (-8, np.inf)}  # beyond which each is flat


class _Groups(dict[Node, Node]):
    def root(self, node: Node) -> Node:
        return self.root(self[node]) if node in self else node

    def join(self, first: Node, second: Node) -> None:
        if self.root(first) is not self.root(second):
            self[self.root(first)] = self.root(second)


def _is_gate(node: Node) -> bool:
    return node.op == "sigmoid" or (node.op in _MOVES and _is_gate(node.inputs[0]))


def set_steps(graph: Graph, ranges: dict[Node, Range]) -> None:
    """Each channel's range fills the byte, as far as may be. Clipping outliers costs more than it gains.

    A convolution takes and gives any steps. Other operations know one step for each map, so the maps that
    they join have steps in proportion, and those through a curve have the same step in all channels.
    """
    same, alike, even, readers = _Groups(), _Groups(), [], defaultdict(list)
    for node in graph.nodes:
        for source in node.inputs:
            readers[source].append(node)
            if node.op in _MOVES and source is node.inputs[0]:
                same.join(source, node)
            if node.op in (*_MOVES, "add", "leaky", "prelu") or (node.op == "mul" and not _is_gate(source)):
                alike.join(source, node) if node.op != "bilinear" or source is node.inputs[0] else None
            if node.op in _CURVES:
                even += [source, node]
    nodes = [node for node in graph.nodes if node.op not in ("pixels", "pad", "concat")]

    def needed(node: Node) -> Range:
        """What its readers can tell apart, over as many channels as its group has."""
        ops, (low, high) = {reader.op for reader in readers[node]}, ranges[node]
        limits = (_CURVES | {"relu": (0, np.inf)}).get(ops.pop() if len(ops) == 1 else "", (-np.inf, np.inf))
        width = min(each.channels for each in nodes if alike.root(each) is alike.root(node))
        return low.clip(*limits).reshape(-1, width).min(0, initial=0), high.clip(*limits).reshape(
            -1, width
        ).max(0, initial=0)

    wanted = {node: needed(node) for node in nodes}
    for group in {alike.root(node) for node in nodes}:
        members = [node for node in nodes if alike.root(node) is group]
        sizes = [np.maximum(-wanted[node][0], wanted[node][1]) + 1e-9 for node in members]
        profile = np.max([np.maximum(size / size.max(), 1e-3) for size in sizes], 0)
        profile = np.ones_like(profile) if any(node in even for node in members) else profile
        for node in members:
            kin = [each for each in members if same.root(each) is same.root(node)]
            low = min((wanted[each][0] / profile).min() for each in kin)
            high = max((wanted[each][1] / profile).max() for each in kin) + 1e-6
            if low < 0 and any(reader.op == "concat" for each in kin for reader in readers[each]):
                low, high = np.array([-128 / 127, 1]) * max(
                    -low, high
                )  # its neighbours must have the same zero
            node.step = np.resize(profile * (high - low) / 255, node.channels).astype(np.float32)
            node.zero = round(255 * -low / (high - low))
    for node in graph.nodes:
        if node.op == "concat":
            node.step, node.zero = (
                np.concatenate([np.float32(each.step) for each in node.inputs]),
                node.inputs[0].zero,
            )
            assert all(each.zero == node.zero for each in node.inputs)
        elif node.op in ("pixels", "pad"):
            node.step, node.zero = np.full(3, 1 / 255, np.float32), 128
