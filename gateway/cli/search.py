"""`chatkeep search`."""

import typer

app = typer.Typer()
