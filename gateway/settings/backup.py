"""`[backup]` and `[s3]`: where copies go."""

from typing import Annotated

from pydantic import AfterValidator, NonNegativeInt

from gateway.domain.cron import check_schedule
from gateway.settings.fields import Section, Url
from gateway.settings.secrets import Secret


def _location(value: str) -> str:
    if not value.startswith(("/", "~", "s3://")):
        raise ValueError('write a full path such as "/srv/backups", or "s3://bucket/prefix"')
    return value


class BackupSettings(Section):
    to: Annotated[str, AfterValidator(_location)] = ""  # left out: backups/ in state_dir
    schedule: Annotated[str, AfterValidator(lambda text: text and check_schedule(text))] = ""
    keep: NonNegativeInt = 7  # 0: all of them


class S3Settings(Section):
    endpoint: Url | None = None  # left out: Amazon's
    region: str = "us-east-1"
    access_key: Secret | None = None
    secret_key: Secret | None = None
