"""The parameters and MACs that `eval` prints."""

import math
from importlib.metadata import version
from importlib.util import find_spec

from safetensors.numpy import load_file

from upscale_cli import catalog
from upscale_cli.networks.int8 import PREFIX
from upscale_cli.networks.stored import read_forms
from upscale_cli.quality.costs.subject import Subject
from upscale_cli.remembered import remembered

SIZE = (1280, 720)  # the input for which the ADSCPN paper counts


def headline_cost(model: str, fingerprint: str, scale: int) -> dict[str, int]:
    """Empty for a model that only torch can count, where there is no torch."""
    card = catalog.find(model)
    if card.network in ("swift", "photo"):  # these run as they are drawn
        graph = read_forms(card.files[scale]).graph
        params = sum(
            each.size for name, each in load_file(card.files[scale]).items() if not name.startswith(PREFIX)
        )
        return {"params": params, "macs": round(graph.macs * math.prod(SIZE))}
    if not (card.interpolation or find_spec("torch")):
        return {}

    def counted() -> dict[str, int]:
        total, _ = Subject(model, scale).count(*SIZE)
        return {"params": total["params"], "macs": total["macs"]}

    return remembered(("cost", version("srup"), fingerprint, scale), counted)
