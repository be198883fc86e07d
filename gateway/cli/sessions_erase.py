"""`chatkeep sessions_erase`."""

import typer

app = typer.Typer()
