pytest_plugins = [
    f"tests.support.{name}"
    for name in ("databases", "pgbouncer", "processes", "nosql", "redis_servers", "broker", "browser", "designer")
]
collect_ignore = ["clusters"]  # Slow, and in need of more servers: make test ARGS=tests/clusters
