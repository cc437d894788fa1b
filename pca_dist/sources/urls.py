"""Keep secrets out of URLs, which are logged, saved with results and shown by Prefect.

`urllib.parse` cannot do this: it ends the host at the first slash, question mark or hash, all of
which occur in passwords, and its own errors repeat the text.
"""

import re

from pca_dist.errors import ParameterError

_IPV6 = r"\[[0-9a-fA-F:.]+\]"
# What may stand before the first slash of a URL that holds an @. A port needs a host that no user
# would be called, since `http://me:123/456@host` may as well be a password with a slash.
_BUCKET_OR_HOST = re.compile(r"[\w.-]*|arn:aws[\w-]*:s3[\w-]*:[\w-]*:\d{12}:[\w:-]+")
_HOST_AND_PORT = re.compile(rf"(localhost|[\w-]+(\.[\w-]+)+|{_IPV6})(:\d{{1,5}})?")
_CONTAINER_AT_ACCOUNT = re.compile(r"[\w$-]{1,63}@[\w.-]+")
_WITH_CONTAINERS = {"abfs", "abfss", "az", "wasb", "wasbs", "oci"}
_WITHOUT_PORTS = {"s3", "s3a", "gs", "gcs", *_WITH_CONTAINERS}
# In the key of an object, ? and # are ordinary characters unless a setting follows.
_SETTINGS = re.compile(r"\?.*=|#[^/]*=", re.DOTALL)


def refuse_secrets(url: str) -> None:
    """Raise an error, which repeats no part of the URL, if it may hold a secret."""
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    chained = "::" in re.sub(f"://{_IPV6}", "", url) or "://" in rest
    query = re.search("[?#]", rest) if scheme in ("http", "https") else _SETTINGS.search(rest)
    if chained or query or "@" in scheme or _has_credentials(scheme, rest):
        raise ParameterError(
            "A URL may not hold credentials, a query or a chain of protocols, since it is logged "
            "and saved. Give the plain URL, and put credentials in the environment (for S3, in "
            "the usual AWS_ variables). In the path of an HTTP URL, write an @ as %40."
        )


def _has_credentials(scheme: str, rest: str) -> bool:
    authority = rest.partition("/")[0]
    if "@" not in rest or _BUCKET_OR_HOST.fullmatch(authority):
        return False
    if scheme in _WITH_CONTAINERS:
        return not _CONTAINER_AT_ACCOUNT.fullmatch(authority)
    return scheme in _WITHOUT_PORTS or not _HOST_AND_PORT.fullmatch(authority)
