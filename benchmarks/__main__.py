import typer

from upscale_cli.engine.host import tune

tune()  # as the command line does, and before torch is imported

from benchmarks import breadth, gpu, peers, video  # noqa: E402

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command("peers")(peers.command)
app.command("breadth")(breadth.command)
app.command("gpu")(gpu.command)
app.command("video")(video.command)
app()
