-- Each line of MEMORY.md is a fact. Its text never changes, except that erasure blanks it.
-- States: current (in the file) and archived (left it for the budget) are searchable;
-- replaced (by the model), deleted (by hand), withdrawn and forgotten are not.
CREATE TABLE facts (
    id IDENTITY,
    memory_id BIGINT NOT NULL REFERENCES memories ON DELETE CASCADE,
    number BIGINT NOT NULL, -- what people and the model call it; never reused in its memory
    text TEXT NOT NULL,
    digest TEXT NOT NULL, -- of its words: finds a repeat, and outlives a forgotten fact's text
    state TEXT NOT NULL,
    origin TEXT NOT NULL, -- learnt, told, imported or hand
    chat_id BIGINT, -- where it came from, so that linked chats can part
    person_id BIGINT, -- whose own statement it is
    created_at DOUBLE PRECISION NOT NULL,
    touched_at DOUBLE PRECISION NOT NULL, -- when it was last repeated, or changed its state
    gist TEXT NOT NULL DEFAULT '', -- once it is forgotten: a hash of each of its telling words
    UNIQUE (memory_id, number)
);
CREATE INDEX facts_by_digest ON facts (memory_id, digest);
CREATE INDEX facts_by_person ON facts (person_id) WHERE person_id IS NOT NULL;

CREATE TABLE fact_sources (
    fact_id BIGINT NOT NULL REFERENCES facts ON DELETE CASCADE,
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number BIGINT NOT NULL,
    PRIMARY KEY (fact_id, session_id, number)
);
CREATE INDEX fact_sources_by_message ON fact_sources (session_id, number);

-- Ranges whose summary covered a message that is now hidden or erased, and is to be written anew.
CREATE TABLE summary_gaps (
    session_id BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    first_number BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    PRIMARY KEY (session_id, first_number)
);

CREATE TABLE consolidation_failures (
    session_id BIGINT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    failures INTEGER NOT NULL, -- in a row
    error TEXT NOT NULL,
    retry_at DOUBLE PRECISION NOT NULL
);

-- Tells each node which of its files to look at. A row outlives its chat, whose files must go.
CREATE TABLE file_changes (
    chat_id BIGINT PRIMARY KEY, -- 0 for the shared memory
    keys TEXT NOT NULL, -- once it is erased: those that it had, one on each line
    changed_at DOUBLE PRECISION NOT NULL,
    purged_at DOUBLE PRECISION NOT NULL -- copies from before this time may hold what has to go
);
CREATE INDEX file_changes_by_time ON file_changes (changed_at);

CREATE TABLE link_codes (
    chat_id BIGINT PRIMARY KEY REFERENCES chats ON DELETE CASCADE,
    digest TEXT NOT NULL UNIQUE,
    expires_at DOUBLE PRECISION NOT NULL
);
