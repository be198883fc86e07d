"""The writes of an import. The command reads the files, which the daemon cannot see."""

from gateway.admin.services import Services
from gateway.domain.messages import Json
from gateway.transfer import batches


async def store_batch(services: Services, batch: Json) -> None:
    runtime = services.runtime
    await runtime.db.write(batches.store, batches.Batch(**batch), runtime.settings)
