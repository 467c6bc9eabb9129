"""Google's federated and impersonated credentials, which obstore leaves to google-auth."""

import json
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, timedelta
from pathlib import Path
from typing import Any

from feedline._extras import require
from feedline._storage.remote.client import given_settings

_KNOWN_TO_OBSTORE = ("service_account", "authorized_user")
_OTHER_CREDENTIALS = {"service_account", "service_account_path", "service_account_key", "bearer_token"}
_GCLOUD_FILE = "~/.config/gcloud/application_default_credentials.json"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_RENEW_EARLY = timedelta(minutes=4)


def with_default_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    """obstore's options, with a provider if the application default credentials are of a type that it refuses."""
    config, given = dict(options), given_settings(options, "google_")
    if given.keys() & {*_OTHER_CREDENTIALS, "credential_provider"}:
        return config
    path = given.get("application_credentials") or os.path.expanduser(_GCLOUD_FILE)
    if _type_of(path) in (None, *_KNOWN_TO_OBSTORE):
        return config
    if str(given.get("skip_signature")).lower() in ("true", "1"):  # Without a provider, obstore would read the file.
        return config | {"credential_provider": lambda: {"token": "", "expires_at": None}}

    require("google.auth", "cloud")
    from google.auth import load_credentials_from_file
    from google.auth.credentials import with_scopes_if_required
    from google.auth.transport.requests import Request

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It warns of files from strangers.
        credentials, _ = load_credentials_from_file(path)  # Given scopes, it would also look up the project.
    credentials = with_scopes_if_required(credentials, _SCOPES)

    def provider() -> dict[str, Any]:
        credentials.refresh(Request())
        expiry = credentials.expiry and credentials.expiry.replace(tzinfo=UTC) - _RENEW_EARLY
        return {"token": credentials.token, "expires_at": expiry}

    return config | {"credential_provider": provider}


def _type_of(path: str) -> object:
    with suppress(OSError, ValueError, LookupError, TypeError):  # obstore says what is wrong with the file.
        return json.loads(Path(path).read_bytes())["type"]
    return None
