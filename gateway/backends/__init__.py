"""One module per model API or agent CLI."""
