"""`srup eval`: score models on data sets."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from upscale_cli.cli import flags, rows
from upscale_cli.cli.console import note, printable, progress_bar
from upscale_cli.errors import UsageError
from upscale_cli.options import DEFAULT_MODEL, EngineOptions, Precision

if TYPE_CHECKING:
    from upscale_cli.engine.loader import Engine
    from upscale_cli.quality.sets.layouts import Pair


def command(
    datasets: Annotated[
        list[str],
        Option("--dataset", "-d", help="Set5, Set14, B100, Urban100, or a folder. Repeatable."),
    ],
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", help="A name or a weight file. Repeatable.", show_default=DEFAULT_MODEL),
    ] = None,
    scales: Annotated[
        list[int] | None, Option("--scale", "-s", help="Repeatable.", show_default="4, or a file's own")
    ] = None,
    inputs: Annotated[
        Path | None,
        Option(
            exists=True,
            file_okay=False,
            help="The folder of low-resolution inputs, if srup does not find it.",
        ),
    ] = None,
    jpeg: Annotated[
        int | None, Option(min=1, max=100, metavar="QUALITY", help="Save the inputs as JPEG first.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="Add mse, rmse, ms-ssim, vif and uqi, or all five with 'all'; lpips downloads.",
        ),
    ] = None,
    timed: Annotated[bool, Option("--time", help="Add the mean time for a picture.")] = False,
    mirror: Annotated[
        str | None,
        Option(envvar="SRUP_DATA_MIRROR", metavar="URL", help="Download the named sets from here."),
    ] = None,
    per_picture: Annotated[
        bool, Option("--per-picture", help="A row for each picture, not the means.")
    ] = False,
    with_published: Annotated[bool, Option("--published", help="Add the ADSCPN paper's figures.")] = False,
    report: Annotated[
        Path | None,
        Option(file_okay=False, metavar="DIR", help="Write DIR/index.html, with charts and crops."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing report.")] = False,
    json: flags.Json = False,
    csv: rows.Csv = False,
    markdown: rows.Markdown = False,
    device: flags.Device = "auto",
    precision: flags.PrecisionFlag = Precision.AUTO,
    tile: flags.Tile = None,
) -> None:
    """Score models on data sets: PSNR and SSIM, as the papers measure them."""
    from upscale_cli.engine.loader import Engine
    from upscale_cli.jobs.staging import Occupied, staged
    from upscale_cli.quality.costs.headline import headline_cost
    from upscale_cli.quality.evaluation import averaged, evaluate
    from upscale_cli.quality.reports.published import published
    from upscale_cli.quality.reports.report import Section, page
    from upscale_cli.quality.scores import extra_metrics

    show = rows.printer(json, csv, markdown)
    if inputs and (len(datasets) > 1 or not Path(datasets[0]).is_dir()):
        raise UsageError("--inputs goes with one --dataset folder")
    if with_published and (jpeg or per_picture):
        raise UsageError(
            "published figures are means on clean inputs: they do not go with --jpeg or --per-picture"
        )
    if report and not overwrite and (report / "index.html").exists():
        raise Occupied(report / "index.html")
    engines = {
        model: Engine(EngineOptions(model, device, precision, tile)) for model in models or [DEFAULT_MODEL]
    }
    plan = _models_by_scale(engines, scales)
    chosen = extra_metrics.choose(metrics or [])
    sections = {
        (name, scale): Section(f"{name} ×{scale}", _pairs(dataset, scale, inputs, mirror))
        for dataset, name in _names(datasets).items()
        for scale in plan
    }

    picture_rows: list[dict[str, Any]] = []
    with progress_bar() as bar:
        task = bar.add_task(
            "", total=sum(len(s.pairs) * len(plan[scale]) for (_, scale), s in sections.items())
        )
        for (name, scale), section in sections.items():
            bar.update(task, description=printable(section.title))
            upscalers = {model: engines[model].at(scale) for model in plan[scale]}
            calls = {model: upscaler.upscale for model, upscaler in upscalers.items()}
            scored, kinds = defaultdict(list), set()
            for trial, scores in evaluate(
                section.pairs, scale, calls, chosen, jpeg=jpeg, timed=timed or bool(report)
            ):
                scored[trial.model].append((trial.sample.path.name, scores))
                kinds.add(trial.sample.inputs)
                if report:
                    section.add_crop(trial, scores["psnr"])
                bar.advance(task)
            if "equal-size" in kinds:
                note(f"{section.title}: inputs as large as their originals were shrunk by {scale} first")
            for model, upscaler in upscalers.items():
                subject = {"dataset": name, "model": model, "scale": scale}
                facts = headline_cost(model, engines[model].fingerprint, scale) | {
                    "inputs": "+".join(sorted(kinds)),
                    "jpeg": jpeg,
                    "device": upscaler.device,
                    "precision": upscaler.precision,
                }
                if with_published:
                    facts |= {"source": "measured", "published": False}
                means = averaged([scores for _, scores in scored[model]])
                section.rows.append(subject | means | {"pictures": len(section.pairs)} | facts)
                picture_rows += [
                    subject | {"picture": file} | scores | facts for file, scores in scored[model]
                ]
            if with_published:
                section.rows += (figures := published(name, scale))
                if not figures:
                    note(f"no published figures for {section.title}")

    show(picture_rows if per_picture else [row for section in sections.values() for row in section.rows])
    if report:
        report.mkdir(parents=True, exist_ok=True)
        with staged(report / "index.html", overwrite=overwrite) as file:
            file.write(page(list(sections.values())))
        note(f"wrote {report / 'index.html'}")


def _models_by_scale(engines: dict[str, "Engine"], scales: list[int] | None) -> dict[int, list[str]]:
    """A model may sit out some of the scales, but every model and every scale must be used."""
    from upscale_cli.quality.costs.subject import native_scale

    plan: dict[int, list[str]] = {scale: [] for scale in scales or []}
    for model, engine in engines.items():
        usable = [scale for scale in scales or [] if scale in engine.scales]
        for scale in usable or [native_scale(model, engine.scales, scales[0] if scales else None)]:
            plan.setdefault(scale, []).append(model)
    for scale, models in plan.items():
        if not models:
            raise UsageError(f"none of these models enlarges by {scale}")
    for scale in plan if scales else []:
        if absent := [model for model in engines if model not in plan[scale]]:
            note(f"left out at ×{scale}, which is not among their scales: {', '.join(absent)}")
    return plan


def _names(datasets: list[str]) -> dict[str, str]:
    """What to call each data set: its short name, or where two would share one, what the user wrote."""
    from upscale_cli.quality.sets import standard
    from upscale_cli.quality.sets.layouts import set_name

    names = {}
    for dataset in datasets:
        if dataset and Path(dataset).is_dir():
            name = set_name(Path(dataset))
            names[dataset] = standard.canonical(name) or name
        elif known := standard.canonical(dataset):
            names[dataset] = known
        elif dataset.lower() == "manga109":
            raise UsageError(
                "Manga109 may not be redistributed: ask for it at manga109.org, then give its folder"
            )
        else:
            raise UsageError(f"'{dataset}' is neither a folder nor one of Set5, Set14, B100 and Urban100")
    taken = list(names.values())
    return {dataset: name if taken.count(name) == 1 else dataset for dataset, name in names.items()}


def _pairs(dataset: str, scale: int, inputs: Path | None, mirror: str | None) -> list["Pair"]:
    from upscale_cli.quality.sets import standard
    from upscale_cli.quality.sets.layouts import Pair, find_pairs

    name = standard.canonical(dataset)
    if name is None or Path(dataset).is_dir():
        return find_pairs(Path(dataset), scale, inputs)
    files = standard.files(name, scale, mirror)
    if missing := [file for file in files if not file.is_at(file.path)]:
        if copy := standard.own_copy(name, scale):
            note(f"{standard.home(name)} is your own copy, not checked against the pinned one")
            return copy
        with progress_bar() as bar:
            task = bar.add_task(f"Downloading {name}", total=sum(file.size for file in missing))
            standard.fetch(name, scale, missing, lambda size: bar.advance(task, size))
    return [Pair(file.path) for file in files]
