"""The built-in channels, found through entry points as anyone's would be."""
