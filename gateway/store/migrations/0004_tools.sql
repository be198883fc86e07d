-- A row that holds text says whose turn wrote it (person_id) and from which messages it may quote
-- (first_number to number), so that redaction and erasure can find it.

CREATE TABLE plans (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    state TEXT NOT NULL, -- draft, approved, executing; then completed or cancelled
    text TEXT NOT NULL DEFAULT '',
    revision INTEGER NOT NULL DEFAULT 0, -- an approval names the draft that was read
    owner_id BIGINT, -- who began it
    approved_after BIGINT NOT NULL DEFAULT 0, -- the first turn past this message carries it out
    person_id BIGINT,
    first_number BIGINT NOT NULL DEFAULT 0,
    number BIGINT NOT NULL DEFAULT 0,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX plans_by_session ON plans (session_id, id);
CREATE UNIQUE INDEX one_open_plan_per_session ON plans (session_id)
    WHERE state IN ('draft', 'approved', 'executing');

CREATE TABLE todos (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    place INTEGER NOT NULL,
    text TEXT NOT NULL,
    state TEXT NOT NULL, -- pending, in_progress or done
    person_id BIGINT,
    first_number BIGINT NOT NULL,
    number BIGINT NOT NULL,
    PRIMARY KEY (session_id, place)
);

-- What a session has chosen to allow less of than its profile does.
CREATE TABLE tool_rules (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    pattern TEXT NOT NULL,
    rule TEXT NOT NULL, -- ask or deny
    PRIMARY KEY (session_id, pattern)
);

-- Sessions that work for another: subagents, and those in which scheduled tasks run.
CREATE TABLE children (
    session_id BIGINT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    type TEXT NOT NULL,
    description TEXT NOT NULL,
    lead_turn_id BIGINT, -- the turn toward whose limits it counts; NULL for a scheduled task
    person_id BIGINT,
    first_number BIGINT NOT NULL, -- in its parent's log, as is the next
    number BIGINT NOT NULL
);

-- One call of a tool, from its approval to its result.
CREATE TABLE tool_runs (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    turn_id BIGINT NOT NULL,
    lead_turn_id BIGINT NOT NULL, -- for a subagent, the turn that began the delegating
    person_id BIGINT,
    first_number BIGINT NOT NULL,
    number BIGINT NOT NULL, -- the message that makes the call
    place INTEGER NOT NULL, -- among that message's calls
    plan_id BIGINT,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    state TEXT NOT NULL, -- see gateway.store.tool_runs.State
    result TEXT NOT NULL DEFAULT '',
    created_at DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION,
    repeatable INTEGER NOT NULL DEFAULT 0, -- cutting it off leaves nothing in doubt
    seconds DOUBLE PRECISION NOT NULL DEFAULT 0,
    child_id BIGINT, -- the subagent that it started
    asked_in BIGINT, -- the session in which an approval was asked for
    admins_only INTEGER NOT NULL DEFAULT 0, -- whoever asked may not approve it themselves
    expires_at DOUBLE PRECISION,
    decided_by BIGINT,
    UNIQUE (session_id, number, place)
);
CREATE INDEX tool_runs_by_lead_turn ON tool_runs (lead_turn_id);
CREATE INDEX tool_runs_asking ON tool_runs (expires_at) WHERE state = 'asking';
CREATE INDEX tool_runs_delegated ON tool_runs (child_id) WHERE state = 'delegated';
