"""Whether the tokens work, and the app may do all that the channel needs."""

from channels.slack.api import Api
from gateway.domain.channel import SendError
from gateway.domain.findings import Finding

ESSENTIAL_SCOPES = {
    "chat:write": "the bot cannot answer",
    "im:history": "direct messages do not arrive",
}
SCOPES = ESSENTIAL_SCOPES | {
    "app_mentions:read": "mentions arrive only as ordinary messages",
    "channels:history": "public channels cannot be read",
    "groups:history": "private channels cannot be read",
    "mpim:history": "group conversations cannot be read",
    "channels:read": "missed messages are looked for only in known chats",
    "groups:read": "missed messages are looked for only in known chats",
    "im:read": "missed messages are looked for only in known chats",
    "mpim:read": "missed messages are looked for only in known chats",
    "commands": "there is no slash command",
    "files:read": "uploads cannot be read",
    "files:write": "exports cannot be sent",
    "users:read": 'people have no names, and "workspace" admits nobody',
}
_ADD_SCOPE = "Add it under OAuth & Permissions, and reinstall the app."
_BOT_TOKEN = "Check api_url, and copy the token that starts with xoxb- from OAuth & Permissions."
_APP_TOKEN = (
    "Turn on Socket Mode, and under Basic Information make an app-level token (xapp-) "
    "with the scope connections:write."
)


async def check(api: Api, app_token: str | None) -> list[Finding]:
    findings = await _check_bot_token(api)
    if app_token:
        try:
            await api.call("apps.connections.open", token=app_token)
            findings.append(Finding("ok", "slack.app_token can open a socket"))
        except SendError as error:
            findings.append(Finding("error", f"slack.app_token: {error}", _APP_TOKEN))
    return findings


async def _check_bot_token(api: Api) -> list[Finding]:
    try:
        answer = await api.call("auth.test")
    except SendError as error:
        return [Finding("error", f"slack.bot_token: {error}", _BOT_TOKEN)]
    if not answer["bot_id"]:
        return [Finding("error", "slack.bot_token is a person's token, not a bot's", _BOT_TOKEN)]
    findings = [Finding("ok", f"Slack knows the bot as @{answer['user']} in {answer['team']}")]
    if (granted := answer.headers.get("X-OAuth-Scopes")) is None:  # a proxy may drop the header
        return findings
    return findings + [
        Finding(
            "error" if scope in ESSENTIAL_SCOPES else "warning",
            f"The Slack app lacks the scope {scope}, so {effect}",
            _ADD_SCOPE,
        )
        for scope, effect in SCOPES.items()
        if scope not in granted.replace(" ", "").split(",")
    ]
