"""Keys, messages, usage and the contracts between the parts. No I/O."""
