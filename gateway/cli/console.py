"""`chatkeep console`."""

import typer

app = typer.Typer()
