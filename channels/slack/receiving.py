"""The two ways in: a socket, or signed requests. Both acknowledge only after the commit."""

import asyncio
import contextlib
import re

import aiohttp
import structlog
from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.adapter.socket_mode.async_internals import run_async_bolt_app, send_async_response
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.error import BoltUnhandledRequestError
from slack_bolt.response import BoltResponse
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from channels.slack.api import SILENT, Api
from channels.slack.intake import PATIENCE, Intake
from gateway.domain.channel import Health, SendError, SendLater
from gateway.domain.errors import ChatkeepError, StoreUnavailable
from gateway.domain.messages import Json

PING_SECONDS = 10.0
CONNECT_SECONDS = 15.0
CLOSE_SECONDS = 2.0
FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0
STEADY_SECONDS = 30.0  # a connection that lasted this long is replaced without a pause

log = structlog.get_logger()


def bolt_app(intake: Intake) -> AsyncApp:
    async def authorize() -> AuthorizeResult:
        # Bolt's own would call Slack here, and a later event could overtake this one meanwhile.
        return AuthorizeResult(enterprise_id=None, team_id=None)

    app = AsyncApp(
        name=__name__,  # Bolt silences the logger of this name along with its own
        logger=SILENT,
        authorize=authorize,
        process_before_response=True,
        raise_error_for_unhandled_request=True,
        request_verification_enabled=False,  # `Receiver.request` does it, before any parsing
        ignoring_self_events_enabled=False,
        attaching_conversation_kwargs_enabled=False,
    )

    @app.event(re.compile("^(message|app_mention)$"))
    async def on_message(event: Json) -> None:
        await intake.event(event)

    @app.command(re.compile(""))  # under whatever name the app's manifest gives it
    async def on_command(body: Json, ack: AsyncAck) -> None:
        await intake.slash_command(body)
        await ack()

    @app.action(re.compile("^command-"))
    async def on_press(body: Json, ack: AsyncAck) -> None:
        await intake.press(body)
        await ack()

    @app.error
    async def on_error(error: Exception) -> BoltResponse:
        if isinstance(error, BoltUnhandledRequestError):
            return BoltResponse(status=200)  # or Slack would keep sending it
        unforeseen = None if isinstance(error, ChatkeepError) else error
        log.warning("a Slack event was not acknowledged", reason=str(error), exc_info=unforeseen)
        return BoltResponse(status=503)

    return app


class _Socket(SocketModeClient):
    """One connection. The library notices its end; the receiver makes the next, with deadlines."""

    def __init__(self, api: Api, app_token: str, url: str) -> None:
        super().__init__(app_token, SILENT, api.client, ping_interval=PING_SECONDS)
        self.wss_uri, self.proxy = url, api.client.proxy
        self.ended = asyncio.Event()

    async def connect_to_new_endpoint(self, force: bool = False) -> None:
        self.ended.set()

    async def abandon(self) -> None:
        self.closed = True
        for task in (self.message_receiver, self.message_processor, self.current_session_monitor):
            if task:
                task.cancel()
        try:
            with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    if self.current_session:
                        await self.current_session.close()
        finally:
            await self.aiohttp_client_session.close()


class Receiver:
    def __init__(self, api: Api, intake: Intake) -> None:
        self._api, self._intake = api, intake
        self._app = bolt_app(intake)
        self._health = Health(False, "connecting")

    def health(self) -> Health:
        gap = self._intake.gap
        if not (self._health.ok and gap):
            return self._health
        if gap.failures >= PATIENCE:
            return Health(False, f"{self._health.detail}, but missed messages cannot be read")
        return Health(True, f"{self._health.detail}; reading missed messages")

    async def run(self, app_token: str | None) -> None:
        """Without an app token, events arrive through `request`."""
        clock = asyncio.get_running_loop().time
        pause = 0.0
        while True:
            began, retry_after = clock(), 0.0
            try:
                await self._intake.prepare()
                await self._api.identity()
                if app_token:
                    await self._listen(app_token)
                else:
                    self._health = Health(True, "ready for the Events API")
                    await self._intake.keep_up()
            except (SendError, StoreUnavailable) as error:
                retry_after = error.retry_after if isinstance(error, SendLater) else 0.0
                self._health = Health(False, str(error))
                log.warning("cannot connect to Slack; trying again", reason=str(error))
            longer = min(max(2 * pause, FIRST_RETRY_SECONDS), LONGEST_RETRY_SECONDS)
            steady = clock() - began > STEADY_SECONDS
            pause = 0.0 if steady else longer
            await asyncio.sleep(max(pause, retry_after))

    async def _listen(self, app_token: str) -> None:
        opened = await self._api.call("apps.connections.open", token=app_token)
        socket = _Socket(self._api, app_token, opened["url"])
        socket.socket_mode_request_listeners.append(self._envelope)
        try:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await socket.connect()  # type: ignore[no-untyped-call]
            except TimeoutError:
                raise SendLater("Slack's socket did not open") from None
            self._health = Health(True, "connected")
            log.info("connected to Slack")
            async with asyncio.TaskGroup() as tasks:
                keeping_up = tasks.create_task(self._intake.keep_up())
                await socket.ended.wait()
                keeping_up.cancel()
        finally:
            self._health = Health(False, "the socket closed; connecting again")
            self._intake.suspect_gap()
            await socket.abandon()

    async def _envelope(self, socket: AsyncBaseSocketModeClient, sent: SocketModeRequest) -> None:
        await send_async_response(socket, sent, await run_async_bolt_app(self._app, sent), 0.0)

    async def request(self, signing_secret: str, request: web.Request) -> web.Response:
        stamp = request.headers.get("X-Slack-Request-Timestamp")
        signature = request.headers.get("X-Slack-Signature")
        if not SignatureVerifier(signing_secret).is_valid(await request.read(), stamp, signature):
            return web.Response(status=401, text="The signature is wrong or over 5 minutes old.")
        try:
            parsed = await to_bolt_request(request)
        except ValueError:
            return web.Response(status=400, text="The body is not what Slack sends.")
        return await to_aiohttp_response(await self._app.async_dispatch(parsed))
