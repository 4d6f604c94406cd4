"""The settings of Django's `states` storage, from the environment."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

SPOOLED_BYTES = 8 << 20


def configure(local_folder: Path) -> dict[str, Any]:
    if not (url := os.environ.get("CUBEWEB_STATE_STORE")):
        options = {"location": local_folder, "allow_overwrite": True}
        return {"BACKEND": "apps.common.storage.DurableStorage", "OPTIONS": options}
    place = urlsplit(url)
    if place.scheme != "s3" or not place.netloc or "@" in place.netloc:
        raise ImproperlyConfigured("CUBEWEB_STATE_STORE must look like s3://BUCKET or s3://BUCKET/FOLDER.")

    from botocore.config import Config

    endpoint = os.environ.get("CUBEWEB_S3_ENDPOINT") or None
    client = Config(
        connect_timeout=5,
        retries={"mode": "standard", "total_max_attempts": 2},
        s3={"addressing_style": "path" if endpoint else "auto"},
        # We check every file ourselves, and not every S3-compatible store knows Amazon's newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return {
        "BACKEND": "apps.common.s3.Storage",
        "OPTIONS": {
            "bucket_name": place.netloc,
            "location": place.path.strip("/"),
            "endpoint_url": endpoint,
            "client_config": client,
            "max_memory_size": SPOOLED_BYTES,
        },
    }
