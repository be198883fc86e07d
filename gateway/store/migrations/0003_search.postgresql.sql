-- Each term is indexed behind its scope, so no chat reads another's postings. GIN reads all of a
-- token's postings whatever the LIMIT, so the token also names a stretch of the log: c12s0xgarden.
-- gateway.store.postings has the same two numbers.
CREATE FUNCTION search_tokens(scope TEXT, number BIGINT, terms TEXT) RETURNS tsvector
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 10000 AS $$
DECLARE
    prefix TEXT := scope || 's' || LEAST(COALESCE(number, 0) / 16384, 255) || 'x';
BEGIN
    RETURN array_to_tsvector(string_to_array(prefix || replace(terms, ' ', ' ' || prefix), ' '));
END $$;

-- Every search reads the whole pending list, so it is kept short (the unit is kB).
CREATE INDEX search_index ON search_entries USING gin (search_tokens(scope, number, terms))
    WITH (gin_pending_list_limit = 64);
CREATE INDEX search_newest ON search_entries (scope, id) WHERE terms IS NOT NULL;

-- The planner's samples would keep words after their erasure.
ALTER INDEX search_index ALTER COLUMN 1 SET STATISTICS 0;
ALTER TABLE search_entries ALTER terms SET STATISTICS 0, ALTER speaker SET STATISTICS 0;
ALTER TABLE search_vectors ALTER signs SET STATISTICS 0, ALTER vector SET STATISTICS 0;

CREATE FUNCTION search_follow() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE TG_TABLE_NAME
    WHEN 'search_entries' THEN
        DELETE FROM search_vectors WHERE entry_id = NEW.id;
    WHEN 'redactions' THEN
        UPDATE search_entries SET terms = NULL
        WHERE session_id = NEW.session_id AND number = NEW.number;
    WHEN 'undone' THEN
        DELETE FROM search_entries WHERE session_id = NEW.session_id AND number = NEW.number;
    WHEN 'facts' THEN
        DELETE FROM search_entries WHERE fact_id = NEW.id;
        INSERT INTO search_entries (scope, fact_id, at)
        SELECT 'm' || NEW.memory_id, NEW.id, NEW.created_at
        WHERE NEW.state IN ('current', 'archived');
    WHEN 'summaries' THEN
        IF TG_OP = 'UPDATE' THEN
            UPDATE search_entries SET terms = NULL WHERE summary_id = NEW.id;
        ELSE
            INSERT INTO search_entries (scope, session_id, summary_id, at)
            SELECT 'c' || chat_id, id, NEW.id, NEW.ended_at
            FROM sessions WHERE id = NEW.session_id AND parent_id IS NULL;
        END IF;
    END CASE;
    RETURN NULL;
END $$;

CREATE TRIGGER search_entry_outdated AFTER UPDATE OF terms ON search_entries
    FOR EACH ROW EXECUTE FUNCTION search_follow();
CREATE TRIGGER search_message_redacted AFTER INSERT OR UPDATE ON redactions
    FOR EACH ROW EXECUTE FUNCTION search_follow();
CREATE TRIGGER search_message_undone AFTER INSERT ON undone
    FOR EACH ROW EXECUTE FUNCTION search_follow();
CREATE TRIGGER search_fact_added AFTER INSERT ON facts
    FOR EACH ROW EXECUTE FUNCTION search_follow();
CREATE TRIGGER search_fact_changed AFTER UPDATE ON facts FOR EACH ROW
    WHEN ((OLD.memory_id, OLD.text, OLD.state) <> (NEW.memory_id, NEW.text, NEW.state))
    EXECUTE FUNCTION search_follow();
CREATE TRIGGER search_summary_written AFTER INSERT OR UPDATE OF text ON summaries
    FOR EACH ROW EXECUTE FUNCTION search_follow();
