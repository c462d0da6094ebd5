"""How the figures of `eval` and `bench` read in a table. JSON and CSV carry them as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    title: str
    decimals: int | None = None  # None for text
    unit: float = 1

    def show(self, value: Any) -> str:
        if value is None:
            return ""
        return str(value) if self.decimals is None else f"{value / self.unit:.{self.decimals}f}"


COLUMNS = {
    "dataset": Column("Data set"),
    "scale": Column("Scale", 0),
    "model": Column("Model"),
    "options": Column("Options"),
    "block": Column("Block"),
    "picture": Column("Picture"),
    "jpeg": Column("JPEG", 0),
    "psnr": Column("PSNR", 2),
    "ssim": Column("SSIM", 4),
    "mse": Column("MSE", 2),
    "rmse": Column("RMSE", 3),
    "ms_ssim": Column("MS-SSIM", 4),
    "vif": Column("VIF", 4),
    "uqi": Column("UQI", 4),
    "lpips": Column("LPIPS", 4),
    "dists": Column("DISTS", 4),
    "params": Column("K params", 1, 1e3),
    "static_params": Column("K static", 1, 1e3),
    "stored_params": Column("K stored", 1, 1e3),
    "macs": Column("GMACs", 2, 1e9),
    "static_macs": Column("GMACs static", 2, 1e9),
    "run_macs": Column("GMACs run", 2, 1e9),
    "flops": Column("GFLOPs", 1, 1e9),
    "seconds": Column("ms", 1, 1e-3),
    "latency_ms": Column("ms", 1),
    "megapixels_per_second": Column("MP/s out", 2),
    "peak_memory_bytes": Column("Peak MiB", 0, 2**20),
    "device": Column("Device"),
    "precision": Column("Precision"),
    "source": Column("Source"),
}


def tabulate(rows: Sequence[Row]) -> tuple[list[Column], list[list[str]]]:
    """The columns that some row fills, and the rows as text."""
    keys = [key for key in COLUMNS if any(row.get(key) not in (None, "") for row in rows)]
    return [COLUMNS[key] for key in keys], [[COLUMNS[key].show(row.get(key)) for key in keys] for row in rows]
