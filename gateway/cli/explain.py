"""`chatkeep explain`."""

import typer

app = typer.Typer()
