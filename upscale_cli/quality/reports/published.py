"""Figures as the ADSCPN paper prints them, to set beside measured ones."""

import csv
from pathlib import Path
from typing import Any


def published(dataset: str, scale: int) -> list[dict[str, Any]]:
    with Path(__file__).with_name("published.csv").open(newline="") as table:
        return [
            {
                "dataset": dataset,
                "model": row["model"],
                "scale": scale,
                "psnr": float(row["psnr"]),
                "ssim": float(row["ssim"]) if row["ssim"] else None,
                "params": int(row["params"]) if row["params"] else None,
                "source": f"published, {row['source']}",
                "published": True,
            }
            for row in csv.DictReader(table)
            if (row["dataset"].lower(), int(row["scale"])) == (dataset.lower(), scale)
        ]
