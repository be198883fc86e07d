-- Times are seconds since the epoch. Flags are 0 or 1. A column of JSON is TEXT.
-- Whatever belongs to a session or a chat cascades from it, so that erasure misses nothing.

CREATE TABLE memories (
    id IDENTITY,
    revision_id BIGINT,
    edited_revision_id BIGINT NOT NULL DEFAULT 0 -- the last change by a person; it renews prompts
);
INSERT INTO memories (revision_id) VALUES (NULL); -- id 1: the memory that all chats share

CREATE TABLE memory_revisions (
    id IDENTITY,
    memory_id BIGINT NOT NULL REFERENCES memories ON DELETE CASCADE,
    created_at DOUBLE PRECISION NOT NULL,
    reason TEXT NOT NULL,
    content TEXT NOT NULL -- MEMORY.md; the prompt gets it without its HTML comments
);
CREATE INDEX memory_revisions_by_memory ON memory_revisions (memory_id, id);

CREATE TABLE chats (
    id IDENTITY,
    channel TEXT NOT NULL,
    address TEXT NOT NULL, -- the platform's current id for it
    private INTEGER NOT NULL,
    title TEXT NOT NULL DEFAULT '',
    own_memory_id BIGINT NOT NULL REFERENCES memories,
    memory_id BIGINT NOT NULL REFERENCES memories, -- another chat's while they are linked
    timezone TEXT NOT NULL DEFAULT '',
    model TEXT NOT NULL DEFAULT '',
    former_addresses TEXT NOT NULL DEFAULT '', -- separated by spaces
    quiet_since DOUBLE PRECISION NOT NULL DEFAULT 0,
    quiet_until DOUBLE PRECISION NOT NULL DEFAULT 0 -- pacing, back-off and 429s
);
CREATE INDEX chats_by_memory ON chats (memory_id);
CREATE INDEX chats_by_own_memory ON chats (own_memory_id);

CREATE TABLE chat_keys (
    key TEXT PRIMARY KEY,
    chat_id BIGINT NOT NULL REFERENCES chats ON DELETE CASCADE
);
CREATE INDEX chat_keys_by_chat ON chat_keys (chat_id);

CREATE TABLE people (
    id IDENTITY,
    key TEXT NOT NULL UNIQUE, -- channel:user_id
    name TEXT NOT NULL,
    labels TEXT NOT NULL DEFAULT '', -- separated by spaces
    role TEXT NOT NULL DEFAULT '' -- member or admin, if granted by pairing
);

CREATE TABLE pairings (
    person TEXT PRIMARY KEY,
    code TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    session TEXT NOT NULL, -- the key of the chat in which they asked
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE sessions (
    id IDENTITY,
    chat_id BIGINT NOT NULL REFERENCES chats ON DELETE CASCADE,
    thread TEXT NOT NULL,
    parent_id BIGINT REFERENCES sessions ON DELETE CASCADE,
    created_at DOUBLE PRECISION NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    metadata TEXT NOT NULL DEFAULT '{}',
    tenant TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL DEFAULT 'active',
    error TEXT NOT NULL DEFAULT '',
    lifetime DOUBLE PRECISION, -- seconds; overrides its profile's
    last_number BIGINT NOT NULL DEFAULT 0,
    leaf BIGINT,
    root BIGINT NOT NULL DEFAULT 0, -- the first message of the current conversation
    last_consolidated BIGINT NOT NULL DEFAULT 0,
    window_id BIGINT,
    renew TEXT NOT NULL DEFAULT '', -- why the next call must not keep that window
    epoch BIGINT NOT NULL DEFAULT 0, -- counts the renewals that were asked for
    token_scale DOUBLE PRECISION NOT NULL DEFAULT 1,
    companion TEXT, -- in a joined thread: its only speaker, or '' once there were two
    input_tokens BIGINT NOT NULL DEFAULT 0,
    cached_tokens BIGINT NOT NULL DEFAULT 0,
    output_tokens BIGINT NOT NULL DEFAULT 0,
    cost DOUBLE PRECISION NOT NULL DEFAULT 0,
    UNIQUE (chat_id, thread)
);
CREATE INDEX sessions_by_parent ON sessions (parent_id) WHERE parent_id IS NOT NULL;

CREATE TABLE messages (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number BIGINT NOT NULL,
    parent BIGINT CHECK (parent < number),
    root BIGINT NOT NULL,
    role TEXT NOT NULL,
    content TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    sender TEXT NOT NULL,
    person_id BIGINT,
    detail TEXT, -- tool calls, attachments, quotes, providers' fields, extra fields
    UNIQUE (session_id, number)
);

-- The triggers let a message be deleted only while its session is listed here.
CREATE TABLE erasure_permits (session_id BIGINT PRIMARY KEY);

-- What was erased and when, so that a redelivery or a backfill cannot bring it back.
CREATE TABLE tombstones (
    subject TEXT PRIMARY KEY,
    erased_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE redactions (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number BIGINT NOT NULL,
    replacement TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session_id, number)
);

CREATE TABLE undone (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number BIGINT NOT NULL,
    PRIMARY KEY (session_id, number)
);

CREATE TABLE media (
    digest TEXT PRIMARY KEY,
    mime TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    data BLOB NOT NULL
);

CREATE TABLE media_uses (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number BIGINT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (session_id, number, digest)
);
CREATE INDEX media_uses_by_digest ON media_uses (digest);

-- One entry of HISTORY.md. It never spans two conversations.
CREATE TABLE summaries (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    root BIGINT NOT NULL,
    first_number BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    ended_at DOUBLE PRECISION NOT NULL, -- the time of the last message that it covers
    created_at DOUBLE PRECISION NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX summaries_by_session ON summaries (session_id, root, first_number);

CREATE TABLE agent_states (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    kind TEXT NOT NULL, -- agent, multi-agent, or resume (an agent CLI's own session)
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (session_id, kind, name)
);

-- System prompts and tool lists, each stored once. They hold nothing from a chat.
CREATE TABLE prompt_parts (
    digest TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE windows (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    created_at DOUBLE PRECISION NOT NULL,
    reason TEXT NOT NULL,
    system_digest TEXT NOT NULL REFERENCES prompt_parts,
    tools_digest TEXT NOT NULL REFERENCES prompt_parts,
    shape TEXT NOT NULL -- the other fields of gateway.domain.window.Window
);
CREATE INDEX windows_by_session ON windows (session_id);

CREATE TABLE turns (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    state TEXT NOT NULL, -- running or parked; then answered, failed or stopped
    kind TEXT NOT NULL,
    person_id BIGINT, -- who spoke last, and pays
    admin INTEGER NOT NULL, -- everyone who spoke is an admin
    first_number BIGINT NOT NULL,
    attempts INTEGER NOT NULL, -- starts that neither finished nor gave way cleanly
    preview TEXT, -- '' while one is being opened
    error TEXT NOT NULL DEFAULT '',
    started_at DOUBLE PRECISION NOT NULL,
    finished_at DOUBLE PRECISION
);
CREATE UNIQUE INDEX one_open_turn_per_session ON turns (session_id) WHERE finished_at IS NULL;
CREATE INDEX turns_by_session ON turns (session_id);

-- Every model call. The figures outlive an erased session, and then name nobody.
CREATE TABLE calls (
    id IDENTITY,
    session_id BIGINT REFERENCES sessions ON DELETE SET NULL,
    turn_id BIGINT,
    person_id BIGINT,
    purpose TEXT NOT NULL,
    model TEXT NOT NULL,
    window_id BIGINT,
    leaf BIGINT,
    recalled TEXT, -- what this call added to the passages that its window replays
    started_at DOUBLE PRECISION NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    error TEXT NOT NULL
);
CREATE INDEX calls_by_session ON calls (session_id);
CREATE INDEX calls_with_recall ON calls (window_id) WHERE recalled IS NOT NULL;

CREATE TABLE spending (
    scope TEXT NOT NULL, -- overall, "chat KEY" or "person KEY"
    period TEXT NOT NULL, -- 2026-12 or 2026-12-25
    cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (scope, period)
);

CREATE TABLE inbox (
    id IDENTITY,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    identity TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    state TEXT NOT NULL, -- waiting; then taken, cancelled or refused
    person_id BIGINT,
    admin INTEGER NOT NULL,
    payload TEXT, -- cleared when it stops waiting
    checksum BIGINT NOT NULL, -- of its latest wording, to tell a real edit from a silent one
    sent_at DOUBLE PRECISION NOT NULL,
    received_at DOUBLE PRECISION NOT NULL,
    turn_id BIGINT,
    number BIGINT -- its message in the log
);
CREATE INDEX inbox_by_session ON inbox (session_id, sent_at);
CREATE INDEX inbox_by_person ON inbox (person_id, sent_at);
CREATE INDEX inbox_waiting ON inbox (session_id, id) WHERE state = 'waiting';

CREATE TABLE outbox (
    id IDENTITY,
    chat_id BIGINT NOT NULL,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    turn_id BIGINT,
    inbox_id BIGINT,
    once TEXT, -- a notice with this name is queued at most once
    state TEXT NOT NULL, -- waiting; then sent or failed
    text TEXT NOT NULL, -- Markdown; cleared with the document once it is sent
    buttons TEXT,
    document_name TEXT,
    document BLOB,
    preview TEXT NOT NULL,
    parts_sent INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    unsure INTEGER NOT NULL DEFAULT 0, -- the next part may have arrived already
    platform_id TEXT NOT NULL DEFAULT '',
    error TEXT NOT NULL DEFAULT '',
    created_at DOUBLE PRECISION NOT NULL,
    finished_at DOUBLE PRECISION
);
CREATE INDEX outbox_by_session ON outbox (session_id);
CREATE INDEX outbox_waiting ON outbox (chat_id, id) WHERE state = 'waiting';
CREATE UNIQUE INDEX outbox_once ON outbox (once) WHERE once IS NOT NULL;

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    seen_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE claims (
    kind TEXT NOT NULL,
    subject BIGINT NOT NULL,
    node TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    token BIGINT NOT NULL,
    PRIMARY KEY (kind, subject)
);

-- Small values that have no better home, such as a channel's cursor.
CREATE TABLE saved_values (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
