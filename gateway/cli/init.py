"""`chatkeep init`."""

import typer

app = typer.Typer()
