pytest_plugins = [f"tests.support.{name}" for name in ("databases", "processes", "broker", "browser")]
