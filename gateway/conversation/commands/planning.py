"""Chat commands for to-dos and plans."""

import re
import time
from functools import partial

from gateway.conversation.commands.base import Answer, Call, Command, Effect
from gateway.domain.channel import Incoming, Sender
from gateway.domain.errors import BadInput
from gateway.runtime import Runtime
from gateway.store import inbox, plans
from gateway.store.database import Tx
from gateway.store.plans import Plan
from gateway.tools import permissions, planning

# Anything longer is a goal: "/plan cancel my subscriptions".
_DECISION = re.compile(r"(approve|cancel)(?:\s+(\d+\.\d+))?", re.IGNORECASE)


def commands(runtime: Runtime) -> list[Command]:
    return [
        Command("todos", "Show the to-do list", partial(_todos, runtime)),
        Command("plan", "Draft a plan before acting", _plan),
    ]


async def _todos(runtime: Runtime, call: Call) -> str | Effect:
    async def clear(tx: Tx) -> str:
        await plans.clear_todos(tx, call.session.id)
        return "Cleared the to-dos."

    match call.argument.lower().split():
        case []:
            return planning.show_todos(await runtime.db.read(plans.todos, call.session.id))
        case ["clear"]:
            return clear
    raise BadInput("Write `/todos`, or `/todos clear`. To change one, just ask.")


async def _plan(call: Call) -> Effect:
    argument = call.argument.strip()

    async def effect(tx: Tx) -> Answer | str:
        plan = await plans.current(tx, call.session.id)
        if decision := _DECISION.fullmatch(argument):
            return await _decide(tx, call, plan, decision[1].lower(), decision[2])
        if plan and not argument:
            return _show(plan)
        return await _draft(tx, call, plan, argument)

    return effect


def _show(plan: Plan) -> Answer:
    ready = plan.state == "draft" and plan.text
    text = f"**Plan {plan.id}: {plan.state}**\n\n{plan.text or 'Nothing is drafted yet.'}"
    return Answer(text, planning.draft_buttons(plan.id, plan.revision) if ready else ())


async def _draft(tx: Tx, call: Call, plan: Plan | None, goal: str) -> str:
    session, person = call.session, call.person
    own = permissions.Standing([session])
    if permissions.rule_for(planning.PLAN, call.profile.tools, call.admin, own) == "deny":
        raise BadInput("Plans are off here. An admin can allow the `plan` tool.")
    if plan and plan.state != "draft":
        raise BadInput("A plan is being carried out. `/plan cancel` ends it.")
    if plan is None:
        await plans.begin(tx, session.id, person.id)
    if goal:
        sender = Sender(person.key.partition(":")[2], person.name)
        message = Incoming(session.key, f"own goal {call.id}", sender, goal, time.time())
        await inbox.add(
            tx, session, inbox.Kind.MESSAGE, message, person_id=person.id, admin=call.admin
        )
    on = "Plan mode is on: I only read until you approve a plan. `/plan cancel` ends it."
    return on if goal else f"{on} What shall I plan?"


async def _decide(tx: Tx, call: Call, plan: Plan | None, verb: str, draft: str | None) -> str:
    if plan is None:
        raise BadInput("There is no open plan.")
    if not call.may_act_for(plan.owner_id):
        raise BadInput("Only the person who began this plan, or an admin, can decide on it.")
    if draft and draft != planning.draft_name(plan.id, plan.revision):
        raise BadInput("The plan has changed since then. `/plan` shows the current one.")
    if verb == "cancel":
        await plans.move(tx, plan, "cancelled")
        return f"Cancelled plan {plan.id}."
    if plan.state != "draft":
        raise BadInput("The plan is already approved.")
    if not plan.text:
        raise BadInput("Nothing is drafted yet. Say what to plan.")
    await plans.approve(tx, plan.id)
    await inbox.add_own(
        tx,
        call.session,
        inbox.Kind.TASK,
        f"plan {plan.id}",
        f"The plan is approved. Carry it out now.\n\n{plan.text}",
        person_id=call.person.id,
        admin=call.admin,
    )
    return f"Approved plan {plan.id}."
