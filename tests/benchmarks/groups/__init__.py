"""Each group is a module whose `run(bench)` yields figures, and whose docstring gives the method.

What holds for all of them: everything runs on one machine, with durable commits and default settings. Participants are
nginx, with a port for each of two branches. The systems of a table take turns after a warm-up, and a ratio is the
median of the ratios within each round. A turn runs from the first request to the last reply. It counts only if every
reply was right, the store gained exactly that many rightly ended transactions, and the participants got their calls.
"""

# These reach the toolkit only through its public commands and names, so they can also measure an earlier commit's code.
PORTABLE_GROUPS = ("orders", "queues", "inbox", "locks", "steady")
GROUPS = (
    "core",
    "orders",
    "databases",
    "redis",
    "shards",
    "load",
    "steady",
    "interfaces",
    "shapes",
    "sizes",
    "sagas",
    "locks",
    "machines",
    "dtm",
    "restate",
    "events",
    "queues",
    "inbox",
    "barrier",
    "nosql",
    "django",
    "telemetry",
    "labels",
    "large",
    "recovery",
    "reconcile",
    "waiting",
    "signals",
    "timers",
    "pooler",
    "startup",
)
