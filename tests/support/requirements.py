"""Programs that some tests need. `SERVER_PATH` is searched first, so that other versions can be tested."""

import glob
import os
import shutil

import pytest

_POSTGRESQL = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
_OFF_PATH = ["/usr/sbin", "/usr/lib/rabbitmq/bin", "/opt/mongodb/bin", "/opt/oauth2-proxy/bin", *_POSTGRESQL]
_VALKEY = "/opt/valkey/bin"  # Searched last, because it also has a link named redis-server.


def need(program, package, source="Debian"):
    """The program's path. Without it the test is skipped, or fails in CI."""
    places = filter(None, [os.environ.get("SERVER_PATH"), *_OFF_PATH, os.environ["PATH"], _VALKEY])
    path = shutil.which(program, path=os.pathsep.join(places))
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{program} is not installed ({source} package: {package})")
    return path
