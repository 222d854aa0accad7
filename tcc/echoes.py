"""Error pages like to echo the request, and what they say is logged and shown."""

from collections.abc import Iterable
from urllib.parse import unquote_plus

SHORTEST_SECRET = 6


def without_secrets(text: str, header_values: Iterable[str], urls: Iterable[str]) -> str:
    """Hides the values of the headers, also after a scheme such as `Bearer`, and those of the URLs' queries."""
    found = {form for value in header_values for form in (value, value.rpartition(" ")[2])}
    for url in urls:
        values = [pair.split("=", 1)[-1] for pair in url.partition("?")[2].split("&")]
        found.update(values, map(unquote_plus, values))
    for secret in sorted(found, key=lambda secret: (-len(secret), secret)):  # One may be part of another.
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return text
