"""`chatkeep access`."""

import typer

app = typer.Typer()
