"""The way of a message: intake, turns, chat commands and delivery."""
