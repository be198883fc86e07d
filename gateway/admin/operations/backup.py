"""What a backup needs of the process that holds the state. The command itself does the copying."""

from gateway.admin.services import Services
from gateway.transfer import backups


async def read_hand_edits(services: Services) -> None:
    await backups.read_hand_edits(services.runtime.db, services.memory)
