"""`[tools]` and `[mcp.NAME]`: what the model may do."""

from gateway.settings.fields import Section


class ToolSettings(Section):
    steps: int = 25  # model calls in one turn


class McpSettings(Section):
    pass
