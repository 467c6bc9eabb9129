"""The errors that users see when a request has failed for good."""

import errno

from feedline._errors import DataError, printable
from feedline._storage.data_file import changed
from feedline._storage.remote.client import CredentialsError, LastingError, RequestError
from feedline._storage.remote.waiting import RATE_LIMIT_SECONDS

_PUBLIC = 'For a public bucket, pass storage_options={"skip_signature": True}.'


class StorageError(DataError, OSError):
    """A request failed. Also an I/O error, because no record is at fault and so `skip_errors` must not pass it."""

    errno = errno.EIO


class MissingError(StorageError):
    """There is no such object."""


class RefusedError(StorageError):
    """The credentials do not allow the request."""


def error_for(url: str, failure: RequestError, attempts: int) -> DataError:
    where, status, reason = printable(url), failure.status, failure.reason
    if isinstance(failure, LastingError):
        return StorageError(f"{where}: {reason}.\n{failure.remedy}")
    if isinstance(failure, CredentialsError):
        remedy = f"Log in again, or check the profile or provider that they come from. {_PUBLIC}"
        return StorageError(f"{where}: fetching credentials failed {attempts} times ({reason}).\n{remedy}")
    if failure.is_rate_limit:
        asked = f", and asks for a pause of {failure.retry_after:.0f} s" if failure.retry_after else ""
        return StorageError(
            f"{where}: the server limits the rate of requests ({reason}) beyond the {RATE_LIMIT_SECONDS:.0f} s that "
            f"feedline waits{asked}.\nResume later, send credentials that have a higher limit, or copy the data."
        )
    if status in (404, 410):
        return MissingError(f"{where}: no such object ({reason}).\nRestore it, or correct its name.")
    if status in (412, 416):
        return changed(url)
    if status in (401, 403):
        remedy = f"Check the name, the credentials and what they allow. {_PUBLIC}"
        return RefusedError(f"{where}: access is refused ({reason}).\n{remedy}")
    if not failure.is_transient:
        remedy = "Check the URL, the credentials, and the region and endpoint in storage_options=."
        return StorageError(f"{where}: the request is refused ({reason}).\n{remedy}")
    remedy = "Check the network and the endpoint, then resume from the last checkpoint."
    return StorageError(f"{where}: still failing after {attempts} attempts ({reason}).\n{remedy}")
