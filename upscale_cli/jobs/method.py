"""How a batch makes its results, as its records state it: the settings' digest and the weights that ran."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from upscale_cli.jobs.job import Used
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.request import Request


class Method:
    def __init__(self, request: Request, lane: Lane) -> None:
        cards = {"model": lane.engine.card, "data": lane.faithful.card}
        self._request, self._scales, self._cards = request, lane.engine.scales, cards
        self._digest = request.digest(self._scales, model=lane.engine.name)
        self._fingerprint = cache(
            lambda role, scale: cards[role].fingerprint(None if scale is None else [scale])
        )

    def stated(self, used: Iterable[Used]) -> dict[str, Any]:
        """A record's fields."""
        weights = [[role, scale, self._fingerprint(role, scale)] for role, scale in sorted(used)]
        return {"settings": self._digest, "weights": weights}

    def made(self, record: dict[str, Any]) -> bool:
        """Whether it would make the result of this record again."""
        if record["version"] == 1:  # one digest, of the settings and of all the weights that might have run
            roles = self._cards if self._cards["model"].denoises else ["model"]
            weights = sorted({self._fingerprint(role, None) for role in roles})
            return bool(record["recipe"] == self._request.digest(self._scales, weights=weights))
        return record["settings"] == self._digest and all(
            self._fingerprint(role, scale) == known for role, scale, known in record["weights"]
        )
