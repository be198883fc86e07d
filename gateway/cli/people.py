"""`chatkeep people`."""

import typer

app = typer.Typer()
