import typer

from benchmarks import breadth, gpu, peers, video

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command("peers")(peers.command)
app.command("breadth")(breadth.command)
app.command("gpu")(gpu.command)
app.command("video")(video.command)
app()
