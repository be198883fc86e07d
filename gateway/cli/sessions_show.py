"""`chatkeep sessions_show`."""

import typer

app = typer.Typer()
