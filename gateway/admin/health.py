"""Whether the daemon is doing its job."""

from gateway.admin.services import Services
from gateway.domain.channel import Health


def channel_health(services: Services) -> dict[str, Health]:
    standing_by = Health(ok=True, detail="standing by while another node receives")
    return {
        name: standing_by if name in services.node.standing_by else channel.health()
        for name, channel in services.channels.items()
    }
