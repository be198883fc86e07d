"""What the model calls add up to."""

from dataclasses import dataclass

from gateway.store.database import Tx

_FIGURES = """COUNT(*), COUNT(NULLIF(x.error, '')), SUM(x.input_tokens), SUM(x.cached_tokens),
    SUM(x.output_tokens), SUM(x.cost)"""
_GROUPS = {  # a key, a name, and where they come from
    "chat": (
        "COALESCE(c.channel || ':' || c.address, '(erased)'), COALESCE(c.title, '')",
        "LEFT JOIN sessions s ON s.id = x.session_id LEFT JOIN chats c ON c.id = s.chat_id",
    ),
    "person": (
        "COALESCE(p.key, '(nobody)'), COALESCE(p.name, '')",
        "LEFT JOIN people p ON p.id = x.person_id",
    ),
    "model": ("x.model, x.purpose", ""),
}


@dataclass(frozen=True, slots=True)
class Total:
    key: str
    detail: str  # a chat's title, a person's name, or what a model was used for
    calls: int
    failed_calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float


async def between(tx: Tx, key: str, start: float, end: float) -> Total:
    sql = f"SELECT {_FIGURES} FROM calls x WHERE x.started_at >= ? AND x.started_at < ?"
    return _total(key, "", *(await tx.rows(sql, start, end))[0])


async def grouped(tx: Tx, by: str, start: float, end: float) -> list[Total]:
    """By chat, person or model, the dearest first."""
    names, joins = _GROUPS[by]
    rows = await tx.rows(
        f"""SELECT {names}, {_FIGURES} FROM calls x {joins}
        WHERE x.started_at >= ? AND x.started_at < ? GROUP BY 1, 2 ORDER BY 8 DESC, 5 DESC, 1""",
        *(start, end),
    )
    return [_total(*row) for row in rows]


def _total(key: str, detail: str, *figures: float | None) -> Total:
    calls, failed, fed, cached, written = (int(figure or 0) for figure in figures[:5])
    return Total(key, detail, calls, failed, fed, cached, written, figures[5] or 0.0)
