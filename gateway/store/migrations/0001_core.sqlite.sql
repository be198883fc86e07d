CREATE TRIGGER messages_refuse_update BEFORE UPDATE ON messages
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;

CREATE TRIGGER messages_refuse_delete BEFORE DELETE ON messages
WHEN NOT EXISTS (SELECT 1 FROM erasure_permits WHERE session_id = OLD.session_id)
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;

-- INSERT OR REPLACE deletes without firing the trigger above.
CREATE TRIGGER messages_refuse_replace BEFORE INSERT ON messages
WHEN EXISTS (SELECT 1 FROM messages WHERE session_id = NEW.session_id AND number = NEW.number)
    OR EXISTS (SELECT 1 FROM messages WHERE id = NEW.id)
BEGIN
    SELECT RAISE(ABORT, 'the log is append-only');
END;
