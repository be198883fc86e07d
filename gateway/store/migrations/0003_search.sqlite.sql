-- Each term is indexed behind its scope (c12xgarden), so no chat reads another's postings.
-- Entries up to the cursor are in the index. It takes them in batches, which is far cheaper.
CREATE VIRTUAL TABLE search_index USING fts5 (
    terms, content = '', detail = none, columnsize = 0, tokenize = "ascii tokenchars '%@'"
);
CREATE TABLE search_cursor (entry_id BIGINT NOT NULL);
INSERT INTO search_cursor VALUES (0);

CREATE VIEW search_tokens AS
SELECT id, scope || 'x' || replace(terms, ' ', ' ' || scope || 'x') AS tokens
FROM search_entries WHERE terms IS NOT NULL;

CREATE TRIGGER search_entry_deleted BEFORE DELETE ON search_entries
BEGIN
    INSERT INTO search_index (search_index, rowid, terms) SELECT 'delete', id, tokens
    FROM search_tokens WHERE id = OLD.id AND id <= (SELECT entry_id FROM search_cursor);
END;

CREATE TRIGGER search_entry_outdated BEFORE UPDATE OF terms ON search_entries
BEGIN
    INSERT INTO search_index (search_index, rowid, terms) SELECT 'delete', id, tokens
    FROM search_tokens WHERE id = OLD.id AND id <= (SELECT entry_id FROM search_cursor);
    DELETE FROM search_vectors WHERE entry_id = OLD.id;
END;

CREATE TRIGGER search_message_redacted AFTER INSERT ON redactions
BEGIN
    UPDATE search_entries SET terms = NULL WHERE session_id = NEW.session_id AND number = NEW.number;
END;

CREATE TRIGGER search_message_redacted_again AFTER UPDATE ON redactions
BEGIN
    UPDATE search_entries SET terms = NULL WHERE session_id = NEW.session_id AND number = NEW.number;
END;

CREATE TRIGGER search_message_undone AFTER INSERT ON undone
BEGIN
    DELETE FROM search_entries WHERE session_id = NEW.session_id AND number = NEW.number;
END;

CREATE TRIGGER search_fact_added AFTER INSERT ON facts WHEN NEW.state IN ('current', 'archived')
BEGIN
    INSERT INTO search_entries (scope, fact_id, at)
    VALUES ('m' || NEW.memory_id, NEW.id, NEW.created_at);
END;

CREATE TRIGGER search_fact_changed AFTER UPDATE ON facts
WHEN (OLD.memory_id, OLD.text, OLD.state) <> (NEW.memory_id, NEW.text, NEW.state)
BEGIN
    DELETE FROM search_entries WHERE fact_id = NEW.id;
    INSERT INTO search_entries (scope, fact_id, at)
    SELECT 'm' || NEW.memory_id, NEW.id, NEW.created_at WHERE NEW.state IN ('current', 'archived');
END;

CREATE TRIGGER search_summary_added AFTER INSERT ON summaries
BEGIN
    INSERT INTO search_entries (scope, session_id, summary_id, at)
    SELECT 'c' || chat_id, id, NEW.id, NEW.ended_at
    FROM sessions WHERE id = NEW.session_id AND parent_id IS NULL;
END;

CREATE TRIGGER search_summary_changed AFTER UPDATE OF text ON summaries
BEGIN
    UPDATE search_entries SET terms = NULL WHERE summary_id = NEW.id;
END;
