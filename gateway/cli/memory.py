"""`chatkeep memory`."""

import typer

app = typer.Typer()
