"""The names of people and channels, and who is a full member of the workspace."""

import time

from channels.slack import WORKSPACE
from channels.slack.api import Api, Refused
from gateway.domain.channel import Sender, SendError

MAX_REMEMBERED = 2_000  # of people, and of channels
FRESH_SECONDS = 600.0  # so that a member who becomes a guest soon loses the label
_NOT_A_FULL_MEMBER = ("deleted", "is_bot", "is_restricted", "is_stranger", "is_ultra_restricted")


class Directory:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._people: dict[str, Sender] = {}
        self._titles: dict[str, str] = {}
        self._fresh_until = 0.0

    async def person(self, user_id: str) -> Sender:
        """Raises SendError while Slack cannot say: a guess could turn a member away."""
        self._forget_if_due()
        if user_id in self._people:
            return self._people[user_id]
        try:
            user = (await self._api.call("users.info", user=user_id))["user"]
        except Refused:
            user = {}
        profile = user.get("profile", {})
        name = profile.get("display_name") or user.get("real_name") or user.get("name") or user_id
        teams = (user.get("team_id"), *user.get("enterprise_user", {}).get("teams", ()))
        at_home = (await self._api.identity()).team_id in teams
        member = at_home and not any(user.get(flag) for flag in _NOT_A_FULL_MEMBER)
        person = self._people[user_id] = Sender(user_id, name, (WORKSPACE,) if member else ())
        return person

    async def title(self, chat: str) -> str:
        """`#general`, or "" if it is not known. No message waits for a second try."""
        self._forget_if_due()
        if chat not in self._titles:
            try:
                name = (await self._api.call("conversations.info", channel=chat))["channel"].get(
                    "name"
                )
            except SendError:
                name = None
            self._titles[chat] = f"#{name}" if name else ""
        return self._titles[chat]

    def _forget_if_due(self) -> None:
        full = max(len(self._people), len(self._titles)) >= MAX_REMEMBERED
        if full or time.monotonic() >= self._fresh_until:
            self._people.clear()
            self._titles.clear()
            self._fresh_until = time.monotonic() + FRESH_SECONDS
