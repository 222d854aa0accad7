"""Cron expressions mean what they mean to cron."""

from datetime import UTC, datetime, timedelta

import pytest

from coordinator import cron
from coordinator.settings import SettingsError, load_settings


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 3 * * 0", [3, 10, 17]),  # 3 January 2027 is a Sunday.
        ("0 3 * * 7", [3, 10, 17]),
        ("@weekly", [3, 10, 17]),
        ("0 3 * * 1-5", [1, 4, 5]),
        ("0 3 * * FRI-sun", [1, 2, 3]),
        ("0 3 * * 0-1", [3, 4, 10]),
        ("0 3 * * */3", [2, 3, 6]),
        ("0 3 5 * mon", [4, 5, 11]),  # Either of two day fields is enough,
        ("0 3 */2 * mon", [11, 25, 1]),  # unless one starts with a star.
    ],
)
def test_the_days_of_an_expression(expression, days):
    moment, found = datetime(2027, 1, 1, tzinfo=UTC), []
    for _ in days:
        moment = cron.trigger(expression).get_next_fire_time(None, moment + timedelta(seconds=1))
        found.append(moment.day)

    assert found == days


@pytest.mark.parametrize("expression", ["0 3 * *", "60 * * * *", "* * * * 8", "* * * * 5-2", "0 0 30 2 *", "daily"])
def test_a_bad_expression_stops_the_start(expression):
    with pytest.raises(SettingsError, match="purge_cron: Must be a cron expression"):
        load_settings(purge_cron=expression)
