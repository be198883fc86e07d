"""The HTTP API under /api/v1. Each module adds its routes to the router as it is imported."""

from gateway.admin.api import memories, openapi, overview, queues, signing_in, transcripts
from gateway.admin.api.routing import router

__all__ = ["memories", "openapi", "overview", "queues", "router", "signing_in", "transcripts"]
