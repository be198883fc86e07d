CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        IF EXISTS (SELECT 1 FROM erasure_permits WHERE session_id = OLD.session_id) THEN
            RETURN OLD;
        END IF;
    END IF;
    RAISE integrity_constraint_violation USING MESSAGE = 'the log is append-only';
END $$;

CREATE TRIGGER messages_refuse_change BEFORE UPDATE OR DELETE ON messages
    FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER messages_refuse_truncate BEFORE TRUNCATE ON messages
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Each process's last commit, for when its answer is lost. pg_xact_status would not do: after a
-- crash or a failover, a transaction's id can be given out again. Backups leave this table out.
CREATE TABLE receipts (
    writer BIGINT PRIMARY KEY,
    serial BIGINT NOT NULL,
    written_at TIMESTAMPTZ NOT NULL
);
