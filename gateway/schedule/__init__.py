"""Work that is due at a time: cron jobs and reminders."""
