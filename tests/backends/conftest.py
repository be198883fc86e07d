from tests.support.backends import connect, server

__all__ = ["connect", "server"]
