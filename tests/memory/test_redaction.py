import pytest

from gateway.domain.errors import NotFound
from gateway.domain.messages import Message, Quote, ToolCall
from gateway.memory import consolidation
from gateway.store import facts, log
from tests.support.memory import files_holding, scribe


async def redact(bench, number, replacement=""):
    return await bench.memory.privacy.redact(await bench.session(), number, replacement)


async def shown(bench, **options):
    return await bench.db.read(log.page, (await bench.session()).id, **options)


async def test_it_withdraws_what_rests_on_the_message_alone_and_rebuilds_summaries(bench):
    await bench.learn("Wren hides quinces", "Wren rows", "Wren rows")
    receipt = await redact(bench, 1, "something private")
    await redact(bench, 3)
    assert (receipt.messages, receipt.facts, receipt.summaries) == (1, 1, 1)
    assert await bench.facts() == ["Wren rows"]
    assert not files_holding(bench.state_dir / "memory", "quinces")
    assert "quinces" not in str(await bench.memory.revisions(await bench.session()))
    await bench.consolidate()
    assert await bench.covered() == [(1, 6)]
    assert "something private" in bench.path("HISTORY.md").read_text()
    assert "quinces" not in bench.model.requests[-1].text
    assert "quinces" in (await shown(bench, original=True))[0].content
    assert (await bench.session()).renew


async def test_it_follows_the_text_into_tool_steps_repeats_and_quotes(bench):
    session, call = await bench.session(), ToolCall("c", "search", '{"query": "hunter2"}')
    turn = [
        Message("user", "It is hunter2"),
        Message("assistant", "", tool_calls=(call,)),
        Message("tool", "No hunter2 here", tool_call_id="c"),
        Message("assistant", "You said: *it is hunter2*"),
    ]
    await bench.db.write(log.append, session.id, turn)
    await bench.say("Really?", quotes=(Quote("reply", "Wren", "@bot It is hunter2"),))
    await redact(bench, 1)
    assert "hunter2" not in str(await shown(bench))
    assert [message.content for message in await shown(bench)][4:] == ["Really?", "Noted."]


async def test_a_redaction_during_the_model_call_is_obeyed(bench, monkeypatch):
    monkeypatch.setattr(consolidation, "CLAIM_POLL_SECONDS", 0)
    await bench.say("Note: Wren hides quinces", "Note: Wren rows")

    async def answer(seen):
        bench.model.answer = scribe
        await redact(bench, 1)
        return scribe(seen)

    bench.model.answer = answer
    await bench.consolidate()
    assert await bench.facts() == ["Wren rows"]
    assert not files_holding(bench.state_dir / "memory", "quinces")


@pytest.mark.parametrize("number", [0, -1, 3, 10**30])
async def test_a_message_that_is_not_there_is_named(bench, number):
    await bench.say("Hello")
    with pytest.raises(NotFound, match=f"#{number}"):
        await redact(bench, number)


async def test_a_forgotten_fact_is_not_learnt_again_unless_it_is_asked_for(bench):
    await bench.learn("Wren hides quinces", "Wren rows")
    await bench.say("Any secrets?", answer="Only that wren hides quinces.")
    session = await bench.session()
    await bench.memory.privacy.forget(await bench.db.read(facts.numbered, session.memory_id, 1))
    assert "quinces" not in str([await shown(bench), await bench.memory.revisions(session)])
    await bench.learn("wren hides quinces.")
    assert await bench.facts() == ["Wren rows"]
    assert await bench.memory.tell(session, "Wren hides quinces", await bench.person()) == 3
