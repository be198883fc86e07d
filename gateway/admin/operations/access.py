"""Letting people in by pairing, and taking that back."""

from gateway.admin.services import Services
from gateway.conversation import access
from gateway.domain.messages import Json


async def approve(services: Services, code: str, role: access.Role) -> Json:
    person = await services.runtime.db.write(access.approve, code, role)
    return {"key": person.key, "name": person.name}


async def revoke(services: Services, key: str) -> str:
    return await services.runtime.db.write(access.revoke, services.runtime.settings, key)
