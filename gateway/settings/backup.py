"""`[backup]` and `[s3]`: where copies go."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, NonNegativeInt, model_validator

from gateway.settings.fields import Schedule, Section, Url
from gateway.settings.secrets import Secret


def _location(value: str) -> str:
    if not value.startswith(("/", "~", "s3://")):
        raise ValueError('write a full path such as "/srv/backups", or "s3://bucket/prefix"')
    return value


class BackupSettings(Section):
    to: Annotated[str, AfterValidator(_location)] = ""
    schedule: Schedule = ""
    keep: NonNegativeInt = 7  # 0: all of them

    @property
    def folder(self) -> Path | None:
        return Path(os.path.expanduser(self.to)) if self.to.startswith(("/", "~")) else None

    @model_validator(mode="after")
    def _schedule_has_a_place(self) -> Self:
        if self.schedule and not self.to:
            raise ValueError('a schedule needs `to`, such as "/var/backups/chatkeep"')
        return self


class S3Settings(Section):
    endpoint: Url | None = None  # left out: Amazon's
    region: str = "us-east-1"
    access_key: Secret | None = None
    secret_key: Secret | None = None
