"""Running chat commands: at once, beside any turn, in order within a session."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

import structlog

from gateway.conversation.commands.base import Answer, Call, Command, Effect
from gateway.conversation.intake import COMMAND
from gateway.domain.errors import ChatkeepError, StoreUnavailable, Superseded
from gateway.domain.workers import Workers
from gateway.runtime import Runtime
from gateway.settings.secrets import scrub
from gateway.store import claims, inbox, outbox, people, sessions
from gateway.store.claims import Claim
from gateway.store.database import Signal, Tx
from gateway.store.inbox import Kind

log = structlog.get_logger()

CLAIM = "command"
PARALLEL_COMMANDS = 100


class Commands:
    def __init__(
        self, runtime: Runtime, prefixes: Mapping[str, str], commands: Iterable[Command]
    ) -> None:
        self._runtime = runtime
        self._prefixes = prefixes  # by channel
        own = [
            Command("start", "Say hello", self._start),
            Command("help", "List the commands", self._help),
        ]
        self._commands = {command.name: command for command in (*own, *commands)}
        self.summaries = {name: command.summary for name, command in self._commands.items()}
        self.workers = Workers("command", self._work, PARALLEL_COMMANDS)
        runtime.db.listen(Signal.COMMAND, self.workers.wake)

    async def _work(self, session_id: int) -> None:
        db = self._runtime.db
        while next_one := await db.write(self._next, session_id):
            claim, name, call = next_one
            try:
                await db.write(_finish, claim, call, await self._run(name, call))
            except (StoreUnavailable, Superseded):
                raise
            except ChatkeepError as error:
                await db.write(_finish, claim, call, scrub(str(error)))
            except Exception:  # Left waiting, it would hold up every message behind it.
                log.exception("command failed", command=name)
                await db.write(_finish, claim, call, "That command failed. The log says why.")

    async def _next(self, tx: Tx, session_id: int) -> tuple[Claim, str, Call] | None:
        session = await sessions.get(tx, session_id)
        if session is None:
            return None
        for entry in await inbox.waiting(tx, session):
            if entry.kind is not Kind.COMMAND:
                continue
            match = COMMAND.fullmatch(entry.message.text.strip())
            person = await people.get(tx, entry.person_id)
            if not match or not person:  # Its sender has been erased meanwhile.
                await inbox.cancel(tx, [entry])
                continue
            claim = await claims.take(tx, self._runtime.node, CLAIM, session_id)
            profile = self._runtime.settings.profile(session, person)
            call = Call(entry.id, session, person, entry.admin, (match[2] or "").strip(), profile)
            return (claim, match[1].lower(), call) if claim else None
        return None

    async def _run(self, name: str, call: Call) -> Answer | str | Effect:
        command = self._commands.get(name)
        if command is None:
            close = get_close_matches(name, self._commands, n=1)
            hint = f"Did you mean /{close[0]}?" if close else "/help lists them."
            return f"I have no such command. {hint}"
        if command.admin_only and not call.admin:
            return f"Only an admin can use /{name}."
        return await command.run(call)

    def _prefix(self, call: Call) -> str:
        return self._prefixes.get(call.session.key.channel, "/")

    async def _start(self, call: Call) -> str:
        return (
            "Hello! Write to me, and I'll answer. I keep this chat's history and remember what "
            "matters from it: /memory shows what I know, and /help lists the other commands."
        ).replace("/", self._prefix(call))

    async def _help(self, call: Call) -> str:
        prefix = self._prefix(call)
        usable = (one for one in self._commands.values() if call.admin or not one.admin_only)
        lines = [f"- {prefix}{command.name}: {command.summary}" for command in usable]
        if prefix != "/":
            lines += ["", f"Where I mention a command such as /stop, write {prefix}stop here."]
        return "\n".join(lines)


async def _finish(tx: Tx, claim: Claim, call: Call, result: Answer | str | Effect) -> None:
    await claims.release(tx, claim)
    answer = result if isinstance(result, Answer | str) else await result(tx)
    answer = Answer(answer) if isinstance(answer, str) else answer
    await inbox.finish_command(tx, call.id)
    old = call.session  # The command may have erased it.
    session = await sessions.ensure(tx, old.key, private=old.private, tenant=old.tenant)
    if answer.text:
        await outbox.add(
            tx,
            session,
            answer.text,
            inbox_id=call.id,
            buttons=answer.buttons,
            document=answer.document,
        )
    tx.announce(Signal.TURN, session.id)
