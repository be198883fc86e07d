"""`[backup]` and `[s3]`: where copies go."""

from gateway.settings.fields import Section


class BackupSettings(Section):
    pass


class S3Settings(Section):
    pass
