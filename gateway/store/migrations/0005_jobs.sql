-- Work that is due at a time: a chat's reminders and tasks, and the daemon's own chores.
CREATE TABLE jobs (
    id IDENTITY,
    kind TEXT NOT NULL, -- reminder, task or chore
    session_id BIGINT REFERENCES sessions ON DELETE CASCADE, -- NULL for a chore
    text TEXT NOT NULL, -- a chore's name
    schedule TEXT NOT NULL, -- cron; empty for a job that runs once
    timezone TEXT NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,
    timed_at DOUBLE PRECISION NOT NULL, -- what the clock said when due_at was worked out
    last_run_at DOUBLE PRECISION,
    runs BIGINT NOT NULL DEFAULT 0,
    child_id BIGINT REFERENCES sessions ON DELETE SET NULL, -- where a task runs
    person_id BIGINT, -- who asked for it, in which messages
    first_number BIGINT NOT NULL DEFAULT 0,
    number BIGINT NOT NULL DEFAULT 0,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX jobs_by_due_time ON jobs (due_at);
CREATE INDEX jobs_by_session ON jobs (session_id);
CREATE INDEX jobs_by_child ON jobs (child_id);
CREATE UNIQUE INDEX one_job_per_chore ON jobs (text) WHERE kind = 'chore';
