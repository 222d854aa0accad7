"""Cron expressions as APScheduler's triggers, in UTC.

Its own `from_crontab` differs from cron in two ways: weekday 0 is Monday, and a day must match both of the day fields.
"""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from apscheduler.triggers.combining import OrTrigger  # type: ignore[import-untyped]
from apscheduler.triggers.cron import CronTrigger  # type: ignore[import-untyped]

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_DAY = "|".join(("[0-7]", *_DAYS))
_WEEKDAYS = re.compile(rf"(?:\*|({_DAY})(?:-({_DAY}))?)(?:/([1-7]))?")


@cache
def trigger(expression: str) -> Any:
    """Raises `ValueError`."""
    fields = _SHORTHANDS.get(expression, expression).lower().split()
    if len(fields) != 5:
        raise ValueError("it needs five fields: minute, hour, day, month and weekday")
    minute, hour, day, month, weekday = fields
    days = [{"day": day}, {"day_of_week": _weekdays(weekday)}]
    if day[0] == "*" or weekday[0] == "*":
        days = [days[0] | days[1]]
    found = OrTrigger([CronTrigger(minute=minute, hour=hour, month=month, timezone=UTC, **one) for one in days])
    if found.get_next_fire_time(None, datetime.now(UTC)) is None:
        raise ValueError("there is no such day")
    return found


def _weekdays(field: str) -> str:
    numbers: set[int] = set()
    for item in field.split(","):
        if not (match := _WEEKDAYS.fullmatch(item)):
            raise ValueError(f"{item} is not a weekday; they are 0 to 7, or sun to sat")
        first, last, step = match.groups()
        start, end = _number(first or "0"), _number(last or (first if first and not step else "7"))
        if start > (end or 7):
            raise ValueError(f"the weekdays {item} run backwards")
        numbers.update(range(start, (7 if start > end else end) + 1, int(step or 1)))
    return ",".join(sorted({_DAYS[number % 7] for number in numbers}))


def _number(day: str) -> int:
    return int(day) if day.isdigit() else _DAYS.index(day)
