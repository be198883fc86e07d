"""The core of chatkeep. Only the names in `gateway.api` are public."""
