import aiohttp
import pytest

from tests.support.api import TOKENS, Api
from tests.support.gateway import MEMBER, OTHER


@pytest.fixture
async def api(gateway):
    """A running gateway's API. MEMBER's chat is the tenant acme's, and OTHER's is globex's."""
    profiles = {
        "acme": {"people": [f"telegram:{MEMBER}"], "tenant": "acme"},
        "globex": {"people": [f"telegram:{OTHER}"], "tenant": "globex"},
    }
    await gateway.start(http={"tokens": TOKENS}, profiles=profiles)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:
        yield Api(gateway, http)
