import pytest
from sqlalchemy import create_engine

from tcc.events import Subscriber


def test_a_handler_that_could_never_be_called_is_refused_at_once(tmp_path):
    url = f"sqlite:///{tmp_path}/shop.db"
    billing = Subscriber("billing", create_engine(url), broker=url)
    with pytest.raises(TypeError, match=r"must take \(session, event\)"):
        billing.on("order.created")(lambda event: None)
