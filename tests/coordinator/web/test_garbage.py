"""`create_app()` changes Python's collector only in a process of gunicorn's."""

import gc

import requests

from coordinator import create_app
from tests.support.processes import Gunicorn


def app_that_shows_the_collector(database):
    app = create_app(no_token=True, database=database)
    app.get("/collector")(lambda: [gc.get_threshold()[0], gc.get_freeze_count() > 0])
    return app


def test_under_gunicorn_garbage_is_collected_less_often(start, tmp_path):
    app = f"tests.coordinator.web.test_garbage:app_that_shows_the_collector('sqlite:///{tmp_path}/tcc.db')"
    assert requests.get(f"{start(Gunicorn(app)).url}/collector").json() == [20_000, True]


def test_any_other_process_keeps_its_collector(tmp_path):
    before = gc.get_threshold()
    create_app(no_token=True, database=f"sqlite:///{tmp_path}/tcc.db").extensions["tcc"].close()
    assert gc.get_threshold() == before
