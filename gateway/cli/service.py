"""`chatkeep service`."""

import typer

app = typer.Typer()
