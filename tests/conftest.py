import gc

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("databases", "pgbouncer", "processes", "nosql", "redis_servers", "broker", "browser", "designer")
]
collect_ignore = ["clusters"]  # Slow, and in need of more servers: make test ARGS=tests/clusters


def pytest_collection_finish():
    """The imported modules and the collected tests live to the end, so the cycle collector need not scan them."""
    gc.freeze()
