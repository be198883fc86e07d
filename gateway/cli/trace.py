"""`chatkeep trace`."""

import typer

app = typer.Typer()
