"""`srup eval`: score models on data sets."""

from pathlib import Path
from typing import Annotated

from typer import Option

from upscale_cli.cli import flags, rows
from upscale_cli.cli.console import note, printable, progress_bar
from upscale_cli.errors import UsageError
from upscale_cli.options import DEFAULT_MODEL, EngineOptions, Precision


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
            help="Add mse, rmse, ms-ssim, vif and uqi, or all five with 'all'; lpips and dists download.",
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
    save: Annotated[
        Path | None,
        Option(file_okay=False, metavar="DIR", help="Keep the results, as DIR/SET/MODEL_xSCALE/NAME.png."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an existing report or saved results.")
    ] = False,
    json: flags.Json = False,
    csv: rows.Csv = False,
    markdown: rows.Markdown = False,
    device: flags.Device = "auto",
    precision: flags.PrecisionFlag = Precision.AUTO,
    tile: flags.Tile = None,
) -> None:
    """Score models on data sets: PSNR and SSIM, as the papers measure them."""
    from upscale_cli.atomic import Occupied, staged
    from upscale_cli.engine.loader import Engine
    from upscale_cli.quality.reports.report import Section, page
    from upscale_cli.quality.scores import extra_metrics
    from upscale_cli.quality.sets import standard
    from upscale_cli.quality.survey import Survey, models_by_scale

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
    plan = models_by_scale(engines, scales or [], note)
    survey = Survey(
        engines,
        plan,
        extra_metrics.choose(metrics or []),
        note,
        jpeg=jpeg,
        timed=timed or bool(report),
        crops=bool(report),
        with_published=with_published,
        save=save,
        overwrite=overwrite,
    )
    sections = [
        Section(name, scale, standard.pairs(dataset, scale, inputs, mirror, note))
        for dataset, name in standard.names(datasets).items()
        for scale in plan
    ]
    for section in sections:
        survey.check(section)

    picture_rows = []
    with progress_bar() as bar:
        task = bar.add_task("", total=sum(len(each.pairs) * len(plan[each.scale]) for each in sections))
        for section in sections:
            bar.update(task, description=printable(section.title))
            picture_rows += survey.run(section, lambda: bar.advance(task))

    show(picture_rows if per_picture else [row for section in sections for row in section.rows])
    if report:
        report.mkdir(parents=True, exist_ok=True)
        with staged(report / "index.html", overwrite=overwrite) as file:
            file.write(page(sections))
        note(f"wrote {report / 'index.html'}")
