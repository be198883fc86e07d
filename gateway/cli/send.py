"""`chatkeep send`."""

import typer

app = typer.Typer()
