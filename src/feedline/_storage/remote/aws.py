"""AWS's profiles, single sign-on and roles, which obstore leaves to botocore."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from typing import Any

from feedline._extras import require
from feedline._storage.remote.client import RequestError

_ASK_AGAIN = timedelta(minutes=9)  # botocore renews credentials at least ten minutes before they expire.


def with_profile(options: Mapping[str, Any]) -> dict[str, Any]:
    """obstore's options. Unless they or the environment hold credentials, botocore finds them as the AWS CLI would."""
    config = dict(options)
    given = {name.lower().removeprefix("aws_") for name, value in config.items() if value}
    given |= {name.lower().removeprefix("aws_") for name, value in os.environ.items() if name[:4] == "AWS_" and value}
    if (profile := config.pop("profile", None)) is not None:
        require("botocore", "cloud")
    elif given & {"access_key_id", "credential_provider", "skip_signature"} or not find_spec("botocore"):
        return config

    from botocore.session import Session

    session = Session(profile=profile)
    if (credentials := session.get_credentials()) is None:
        raise RequestError(401, "no credentials were found")

    def provider() -> dict[str, Any]:
        key, secret, token, *_ = credentials.get_frozen_credentials()
        expiry = datetime.now(UTC) + _ASK_AGAIN
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": expiry}

    settings = session.get_scoped_config()
    if "region" in settings and not given & {"region", "default_region"}:
        config["region"] = settings["region"]
    if "endpoint_url" in settings and not any(name.startswith("endpoint") for name in given):
        config["endpoint"] = settings["endpoint_url"]
    return config | {"credential_provider": provider}
