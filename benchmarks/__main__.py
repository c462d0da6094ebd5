import typer

from benchmarks import breadth, gpu, peers

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command("peers")(peers.command)
app.command("breadth")(breadth.command)
app.command("gpu")(gpu.command)
app()
