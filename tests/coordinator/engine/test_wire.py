import pytest

from coordinator.engine.transports import Response
from coordinator.engine.wire import read_response
from coordinator.modes.record import Operation, Plan


@pytest.mark.parametrize(
    ("plan", "page", "shown"),
    [
        (
            Plan("a", "http://a/pay?v=2&key=sk%2F12345"),
            "no /pay/try?v=2&key=sk%2F12345",
            "no /pay/try?v=2&key=[hidden]",
        ),
        (Plan("a", operations={"try": Operation("http://a?key=sk%2F12345")}), "bad sk/12345", "bad [hidden]"),
        (Plan("a", "http://a?sk_12345"), "no /try?sk_12345", "no /try?[hidden]"),
        (Plan("a", "http://a", headers={"Authorization": "Bearer sk_12345"}), "bad sk_12345", "bad [hidden]"),
    ],
)
def test_error_page_that_echoes_the_request_gives_no_secret_away(plan, page, shown):
    assert read_response(plan, "try", Response(404, page.encode()), 0.0).message == shown
