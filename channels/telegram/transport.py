"""python-telegram-bot's requests, made with aiohttp."""

import json
import os
from collections.abc import AsyncGenerator
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from telegram.error import BadRequest, NetworkError
from telegram.request import BaseRequest, RequestData
from yarl import URL

CONNECT_SECONDS = 10.0
CONNECTIONS = 256
_JSON = {"Content-Type": "application/json"}


class NotSent(NetworkError):
    """No connection was made, so Telegram cannot have seen the request."""


class AiohttpTransport(BaseRequest):
    """Connects on first use, and again after `shutdown`. `read_timeout` limits a whole call."""

    def __init__(self, api_url: str) -> None:
        self._session: aiohttp.ClientSession | None = None
        # aiohttp's own `trust_env` would look the proxy up in a thread for each request.
        address = URL(api_url)
        self._proxy = None if proxy_bypass(address.host or "") else getproxies().get(address.scheme)

    @property
    def read_timeout(self) -> None:
        return None

    async def initialize(self) -> None:
        return

    async def shutdown(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: Any = None,
        write_timeout: Any = None,
        connect_timeout: Any = None,
        pool_timeout: Any = None,
    ) -> tuple[int, bytes]:
        body: aiohttp.FormData | bytes
        if request_data and request_data.contains_files:
            body, headers = _form(request_data), None
        else:
            parameters = request_data.parameters if request_data else {}
            body, headers = json.dumps(parameters).encode(), _JSON
        try:
            async with self._connected().request(
                method,
                url,
                data=body,
                headers=headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(read_timeout, connect=CONNECT_SECONDS),
            ) as response:
                if response.status == 413:  # the library would take it for a passing fault
                    raise BadRequest("the request is too large")
                return response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _described(error) from None

    async def stream(self, url: str, seconds: float) -> AsyncGenerator[bytes]:
        timeout = aiohttp.ClientTimeout(seconds, connect=CONNECT_SECONDS)
        try:
            async with self._connected().get(
                url, allow_redirects=False, timeout=timeout
            ) as response:
                if response.status != 200:
                    raise NetworkError(f"HTTP status {response.status}")
                async for chunk in response.content.iter_any():
                    yield chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _described(error) from None

    def _connected(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=CONNECTIONS),
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=self._proxy,
            )
        return self._session


def _form(request: RequestData) -> aiohttp.FormData:
    form = aiohttp.FormData(request.json_parameters, quote_fields=False)
    for field, (name, data, mime) in request.multipart_data.items():
        form.add_field(field, data, filename=name, content_type=mime)
    return form


def _described(error: Exception) -> NetworkError:
    """In our own words, since aiohttp's may quote the URL, and with it the token."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            return NotSent("cannot connect: timed out")
        case aiohttp.ClientConnectorDNSError():
            return NotSent(f"cannot connect: no address was found for {error.host}")
        case aiohttp.ClientSSLError():
            return NotSent(f"cannot connect: TLS with {error.host} failed")
        case aiohttp.ClientConnectorError():
            return NotSent(f"cannot connect: {os.strerror(error.errno or 0)}")
        case TimeoutError():
            return NetworkError("no answer in time")
    return NetworkError(f"the connection broke ({type(error).__name__})")
