import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from channels.slack.markdown import PART_LIMIT, split

LIMIT = 200
quick = settings(derandomize=True, max_examples=120, deadline=None, database=None)
words = st.sampled_from(["a", "word", "🎉🎉🎉", "x<y&z", "**b**", "漢字", "n" * 250, "`c`"])
lines = st.lists(words, min_size=1, max_size=12).map(" ".join)
prose = st.lists(lines, min_size=1, max_size=4).map("\n".join)
code = st.builds(
    lambda fence, language, body: f"{fence}{language}\n{body}\n{fence}",
    st.sampled_from(["```", "````", "~~~"]),
    st.sampled_from(["", "python"]),
    prose,
)
replies = st.lists(prose | code, min_size=1, max_size=6).map("\n\n".join)


def units(text):
    return len(text.encode("utf-16-le")) // 2


def characters(markdown):
    """Each character that a reader sees, with its language if it is in a code block."""
    return [
        (character, token.info if token.type == "fence" else None)
        for token in MarkdownIt().parse(markdown)
        for character in "".join(token.content.split())
    ]


@quick
@given(replies)
def test_nothing_is_lost_and_code_stays_code(reply):
    parts = split(reply, LIMIT)
    assert all(units(part) <= LIMIT and characters(part) for part in parts)
    assert [seen for part in parts for seen in characters(part)] == characters(reply)


@quick
@given(
    st.lists(st.sampled_from([*"`~>- \n\r\ta🎉\ud800\x00", "```", "`" * 70, "b" * 90]), max_size=60)
)
def test_any_text_fits_and_keeps_its_letters(pieces):
    text = "".join(pieces)
    parts = split(text, LIMIT)
    assert all(units(part) <= LIMIT for part in parts)
    assert "".join(parts).count("b") >= text.count("b")  # a reopened fence repeats its language


@pytest.mark.parametrize("text", ["🎉" * 9_000, "x" * 20_000])
def test_text_without_spaces_is_cut_whole(text):
    parts = split(text)
    assert "".join(parts) == text
    assert max(map(units, parts)) <= PART_LIMIT


def test_code_in_a_list_keeps_its_indentation():
    body = "".join(f"       line_{number}\n" for number in range(40))
    parts = split(f"1. Run:\n   ```sh\n{body}   ```\n", LIMIT)
    tokens = [token for part in parts for token in MarkdownIt().parse(part)]
    assert "".join(t.content for t in tokens if t.type == "fence") == body.replace(" " * 7, " " * 4)


@pytest.mark.parametrize(
    "ping",
    [
        *("<!channel>", "<!HERE|here>", "<!everyone>", "<!subteam^S1>", "<@U1>", "<@W1|ada>"),
        *("@here", "_@channel_", "[a](!channel)", "![](@U1)", "```\n<!channel>\n```"),
    ],
)
def test_a_ping_is_shown_but_rings_nobody(ping):
    [part] = split(ping)
    assert part.replace("\u2060", "") == ping
    assert not re.search(r"[<(][!@]|@(here|channel)", part)


def test_code_and_addresses_that_resemble_pings_are_untouched():
    text = "a@here.org https://x.org/@channel\n```\n<!DOCTYPE html><!-- -->\n@channel = 1\n```"
    assert split(text) == [text]
