"""How every libcurl handle is set up: what it may speak, whom it trusts, and how long connections are kept."""

import os
import re
import ssl
from pathlib import Path

import certifi
import pycurl

from coordinator.settings import Settings

# Shorter than servers' own idle limits, so that a call rarely meets a connection that is just being closed.
IDLE_SECONDS = 1
CAN_ADD_CERTIFICATES = hasattr(pycurl.Curl, "set_ca_certs")  # Not on Windows.

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Options:
    """The settings' files are read once, so that a fault in them shows at the start."""

    def __init__(self, settings: Settings) -> None:
        public = Path(ssl.get_default_verify_paths().cafile or certifi.where())
        self._private = _certificates_beyond(public, Path(settings.ca_file)) if settings.ca_file else b""
        self._values: dict[int, object] = {
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.PROXY: "",
            pycurl.NOSIGNAL: True,
            pycurl.USERAGENT: "tcc-toolkit",
            pycurl.MAXAGE_CONN: IDLE_SECONDS,
            # A file alone is parsed once. Beside a directory or SSLOPT_NATIVE_CA, each connection pays 7 ms and 1 MB.
            pycurl.CAINFO: os.fsencode(public.absolute()),
            pycurl.CAPATH: None,
        }
        if self._private and not CAN_ADD_CERTIFICATES:
            self._values[pycurl.CAINFO_BLOB], self._private = public.read_bytes() + b"\n" + self._private, b""
        if settings.client_cert:
            self._values[pycurl.SSLCERT_BLOB] = Path(settings.client_cert).read_bytes()

    def new_handle(self) -> pycurl.Curl:
        """By libcurl's defaults it follows no redirect, keeps no cookie and undoes no compression."""
        curl = pycurl.Curl()
        for option, value in self._values.items():
            curl.setopt(option, value)
        if self._private:
            curl.set_ca_certs(self._private)
        return curl


def new_sweeper() -> pycurl.Curl:
    """libcurl closes idle connections only when a transfer looks for one. This one looks, and then gets no socket."""
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, "http://127.0.0.1:0/")  # No kept connection has this port.
    curl.setopt(pycurl.PROXY, "")
    curl.setopt(pycurl.NOSIGNAL, True)
    curl.setopt(pycurl.MAXAGE_CONN, IDLE_SECONDS)
    curl.setopt(pycurl.OPENSOCKETFUNCTION, lambda _purpose, _address: pycurl.SOCKET_BAD)
    return curl


def _certificates_beyond(public: Path, private: Path) -> bytes:
    """These are parsed for each connection, and a company's file often repeats all the public ones."""
    known = {b"".join(found.split()) for found in _CERTIFICATE.findall(public.read_bytes())}
    given = _CERTIFICATE.findall(private.read_bytes())
    return b"\n".join(found for found in given if b"".join(found.split()) not in known)
