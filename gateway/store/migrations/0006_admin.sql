-- The console's one-time codes and signed-in browsers. Only digests, so a backup lets nobody in.
CREATE TABLE sign_ins (
    digest TEXT PRIMARY KEY,
    kind TEXT NOT NULL, -- code or browser
    expires_at DOUBLE PRECISION NOT NULL
);

-- What is wrong now. Its description may quote a chat, so only the cause is kept.
CREATE TABLE troubles (
    cause TEXT PRIMARY KEY,
    since DOUBLE PRECISION NOT NULL
);

CREATE INDEX sessions_by_activity ON sessions (updated_at, id);
CREATE INDEX memories_by_change ON memories (revision_id) WHERE revision_id IS NOT NULL;
CREATE INDEX turns_in_time ON turns (started_at);
CREATE INDEX calls_in_time ON calls (started_at);
CREATE INDEX inbox_in_time ON inbox (received_at);
CREATE INDEX outbox_failed ON outbox (id) WHERE state = 'failed';
