"""The process's limit on open files. Calls get half of it, callers three eighths, and the store the rest."""

import errno
import sys
from contextlib import suppress

if sys.platform != "win32":
    import resource

_UNLIMITED = 2**20


def limit() -> int:
    if sys.platform == "win32":
        return _UNLIMITED
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _UNLIMITED if soft == resource.RLIM_INFINITY else soft


def is_shortage(error: Exception) -> bool:
    """Whether the error only means that no descriptor is free. Even an import can raise it."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def raise_limit() -> None:
    """Raises the soft limit to the hard one."""
    if sys.platform != "win32":
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
