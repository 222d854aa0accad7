import importlib.util

pytest_plugins = [
    name
    for name in ("tests.support.databases", "tests.support.processes", "tests.support.broker", "tests.support.browser")
    if importlib.util.find_spec(name)
]
