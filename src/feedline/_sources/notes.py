"""The files that lie beside data and hold none."""

import re

# What people, editors, Spark and Hugging Face leave beside data.
_NOT_DATA = re.compile(
    r"""(?:^|/)(?:
        (?:readme|licen[sc]e|notice|copying|changelog|(?:md5|sha\d+)sums?)(?:\.md|\.txt|\.rst)?
      | _success | _(?:common_)?metadata | _(?:started|committed)_\d+ | (?:_temporary|_delta_log|_spark_metadata)/.*
      | (?:dataset_infos?|dataset_dict|state)\.json | cache-[0-9a-f]{16}[^/]*\.arrow
      | [^/]*\.(?:crc|md5|sha\d+|lock|licen[sc]e) | [^/]*~
    )$""",
    re.IGNORECASE | re.VERBOSE,
)


def is_note(relative: str) -> bool:
    """Whether this is a README, a checksum, a marker or the like, and not data."""
    return _NOT_DATA.search(relative) is not None
