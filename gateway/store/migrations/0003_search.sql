-- A row for each message, fact and summary that may be found: what has none is never found.
-- Triggers follow redactions, undone messages, facts and summaries. They cannot split text into
-- terms, so they leave a stub, which gateway.store.search then replaces with a new row.
CREATE TABLE search_entries (
    id IDENTITY,
    scope TEXT NOT NULL, -- c and a chat's id; for a fact, m and a memory's
    session_id BIGINT,
    number BIGINT,
    fact_id BIGINT REFERENCES facts ON DELETE CASCADE,
    summary_id BIGINT REFERENCES summaries ON DELETE CASCADE,
    at DOUBLE PRECISION NOT NULL,
    speaker TEXT NOT NULL DEFAULT '', -- the terms of the sender's name
    asks INTEGER NOT NULL DEFAULT 0, -- it holds a question
    terms TEXT, -- separated by spaces; NULL in a stub
    FOREIGN KEY (session_id, number) REFERENCES messages (session_id, number) ON DELETE CASCADE
);
CREATE UNIQUE INDEX search_entries_by_message ON search_entries (session_id, number);
CREATE UNIQUE INDEX search_entries_by_fact ON search_entries (fact_id) WHERE fact_id IS NOT NULL;
CREATE UNIQUE INDEX search_entries_by_summary ON search_entries (summary_id)
    WHERE summary_id IS NOT NULL;
CREATE INDEX search_stubs ON search_entries (scope, id) WHERE terms IS NULL;

CREATE TABLE search_vectors (
    entry_id BIGINT PRIMARY KEY REFERENCES search_entries ON DELETE CASCADE,
    scope TEXT NOT NULL,
    model TEXT NOT NULL,
    signs BLOB NOT NULL, -- a bit for each dimension
    vector BLOB NOT NULL -- a signed byte for each; empty if the model refused the text
);
CREATE INDEX search_signs ON search_vectors (scope, model, entry_id, signs);
