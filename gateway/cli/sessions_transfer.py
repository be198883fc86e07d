"""`chatkeep sessions_transfer`."""

import typer

app = typer.Typer()
