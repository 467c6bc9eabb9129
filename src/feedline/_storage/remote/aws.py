"""AWS's profiles, single sign-on and roles, which obstore leaves to botocore."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from typing import Any

from feedline._extras import require
from feedline._storage.remote.client import CredentialsError, given_settings

_ASK_AGAIN = timedelta(minutes=9)  # botocore renews credentials at least ten minutes before they expire.
_CREDENTIALS = {"access_key_id", "credential_provider", "skip_signature"}


def with_profile(options: Mapping[str, Any]) -> dict[str, Any]:
    """obstore's options. Unless they hold credentials, botocore finds those and the endpoint as the AWS CLI would."""
    config, given = dict(options), given_settings(options, "aws_")
    if (profile := config.pop("profile", None)) is not None:
        require("botocore", "cloud")
    elif _CREDENTIALS & {name.lower().removeprefix("aws_") for name in options if options[name]}:
        return config
    has_keys = profile is None and bool(_CREDENTIALS & given.keys())  # In the environment.
    has_endpoint = any(name in given for name in ("endpoint", "endpoint_url", "endpoint_url_s3"))
    if (has_keys and has_endpoint) or not find_spec("botocore"):
        return config

    from botocore.session import Session

    session = Session(profile=profile)
    if not has_keys:
        config["credential_provider"] = _provider(session)
    if not has_endpoint and (endpoint := _endpoint(session)):
        config["endpoint"] = endpoint
    elif has_keys:
        return config
    if not given.keys() & {"region", "default_region"} and (region := session.get_scoped_config().get("region")):
        config["region"] = region
    return config


def _endpoint(session: Any) -> str | None:
    """S3's endpoint in the profile's `services` section, else the profile's own."""
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import ConfigParseError, ProfileNotFound

    with suppress(ConfigParseError, ProfileNotFound):  # Keys in the environment need no profile.
        if not session.get_config_variable("ignore_configured_endpoint_urls"):
            return str(
                ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide() or ""
            )
    return None


def _provider(session: Any) -> Any:
    from botocore import exceptions

    try:
        credentials = session.get_credentials()
    except (exceptions.CredentialRetrievalError, exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise CredentialsError(type(error).__name__) from None  # Its text holds whatever a helper program printed.
    if credentials is None:  # Also when the instance's metadata service does not answer in time.
        raise CredentialsError("no credentials were found")

    def provider() -> dict[str, Any]:
        key, secret, token, *_ = credentials.get_frozen_credentials()
        expiry = datetime.now(UTC) + _ASK_AGAIN
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": expiry}

    return provider
