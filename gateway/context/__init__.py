"""What the model is shown: pure functions of the log and a window."""
