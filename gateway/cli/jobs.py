"""`chatkeep jobs`."""

import typer

app = typer.Typer()
