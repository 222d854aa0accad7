"""Nested branches and long waits, between participants and a real coordinator."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import uvicorn
from fastapi import FastAPI
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tcc import Aborted, Branch, Participant, Pending, Refused, Step, protocol
from tests.support.ledger import Ledger, effect
from tests.support.ports import free_port
from tests.support.processes import wait_until


@contextmanager
def serving(app, port):
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield
    finally:
        server.should_exit = True
        thread.join()


def async_agency(url, hotel_url):
    agency = Participant("agency", create_async_engine(url.set(drivername="sqlite+aiosqlite")))

    async def handler(session, branch):
        await session.execute(effect(branch))
        return await branch.try_async("hotel", hotel_url, branch.payload) if branch.operation == "try" else None

    for register in agency.try_, agency.confirm, agency.cancel:
        register(handler)
    return agency


@pytest.fixture
def trip(shared_coordinator, start, tmp_path, monkeypatch):
    """An agency books a hotel, which charges a card. The agency finds the coordinator through the environment."""
    monkeypatch.setenv("TCC_URL", shared_coordinator.url)
    monkeypatch.delenv("TCC_SECRET", raising=False)
    port, app, client = free_port(), FastAPI(), shared_coordinator.client
    base = f"http://127.0.0.1:{port}"
    agency, hotel, card = ledgers = [
        Ledger(create_engine(f"sqlite:///{tmp_path}/{name}.db"), name, coordinator=client if name == "hotel" else None)
        for name in ("agency", "hotel", "card")
    ]
    agency.hooks["try"] = lambda _, branch: branch.try_("hotel", f"{base}/hotel", branch.payload)
    hotel.hooks["try"] = lambda _, branch: {"paid": branch.try_("card", f"{base}/card", branch.payload)}
    card.hooks["try"] = lambda _, branch: branch.payload["price"]
    for ledger in ledgers:
        app.mount(f"/{ledger.participant.name}", ledger.participant.asgi())
    app.mount("/async-agency", async_agency(agency.engine.url, f"{base}/hotel").asgi())
    start(serving(app, port))
    id = protocol.new_id()

    def book(route="agency"):
        try:
            client.run([Branch("agency", f"{base}/{route}", {"price": 90})], id=id)
        except Aborted:
            assert client.get(id).aborted
        return client.wait(id, 60)

    return SimpleNamespace(
        base=base,
        agency=agency,
        hotel=hotel,
        card=card,
        id=id,
        book=book,
        effects=lambda: [one.effects(id) for one in ledgers],
    )


@pytest.mark.parametrize("route", ["agency", "async-agency"])
def test_children_and_grandchildren_are_confirmed_with_their_parent(trip, route):
    done = trip.book(route)
    assert done.state == "committed"
    assert done.branches["agency"].result == {"paid": 90}
    assert done.branches["agency.hotel.card"].state == "confirmed"
    assert trip.effects() == [["try", "confirm"]] * 3
    replayed = trip.agency.call("try", trip.id, b'{"price": 90}', run=done.raw["run"], branch="agency")
    assert replayed.headers["TCC-Children"] == "agency.hotel"


@pytest.mark.parametrize("route", ["agency", "async-agency"])
def test_a_grandchilds_refusal_reaches_the_caller(trip, route):
    def decline(session, branch):
        raise Refused("no funds", "declined")

    trip.card.hooks["try"] = decline
    done = trip.book(route)
    assert (done.state, done.reason.branch, done.reason.code) == ("aborted", "agency.hotel.card", "declined")
    assert trip.effects() == [[], [], []]


@pytest.mark.parametrize("books_again", [True, False])
def test_the_child_of_a_rolled_back_attempt_is_confirmed_only_if_the_retry_claims_it(trip, books_again):
    book_hotel = trip.agency.hooks["try"]

    def crash_after_booking(session, branch):
        book_hotel(session, branch)
        trip.agency.hooks["try"] = book_hotel if books_again else lambda *_: None
        raise ConnectionError

    trip.agency.hooks["try"] = crash_after_booking
    done = trip.book()
    assert (done.reason and done.reason.code) == (None if books_again else "orphaned_child")
    assert trip.effects() == [["try", "confirm" if books_again else "cancel"]] * 3


def test_a_step_completed_at_the_coordinator_is_compensated_when_a_later_one_refuses(trip, shared_coordinator):
    def await_approval(session, branch):
        raise Pending(retry_after=86400)

    def sold_out(session, branch):
        raise Refused("sold out")

    trip.agency.hooks["action"], trip.hotel.hooks["action"] = await_approval, sold_out
    client = shared_coordinator.client
    client.submit([Step(name, f"{trip.base}/{name}") for name in ("agency", "hotel")], id=trip.id, mode="saga")
    wait_until(lambda: client.get(trip.id).branches["agency"].next_attempt_at)
    client.complete(trip.id, "agency", result="approved")
    assert client.wait(trip.id, 60).reason.message == "sold out"
    assert trip.effects() == [["action", "compensate"], [], []]
