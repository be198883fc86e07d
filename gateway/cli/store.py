"""`chatkeep store`."""

import typer

app = typer.Typer()
