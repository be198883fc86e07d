"""What commands can ask of whichever process holds the state: the daemon, or else their own.

An operation is a public coroutine function of one of these modules. It takes the Services, then
arguments that are JSON, and returns JSON. A ChatkeepError reaches the caller with its message.
"""
