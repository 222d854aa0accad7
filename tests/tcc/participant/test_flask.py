import io
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata, produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations import Operations
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import MetaData, create_engine
from sqlalchemy.orm import sessionmaker

from tcc import Participant, Refused, protocol
from tests.support.ledger import Ledger, call, effect, headers_for


@pytest.fixture
def shop(database_url):
    app, db = Flask(__name__), SQLAlchemy()
    app.config["SQLALCHEMY_DATABASE_URI"] = database_url
    db.init_app(app)

    class Item(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        held = db.Column(db.Integer, default=0)

    stock = Participant("stock", db, metadata=db.metadata)
    Participant("wallet", db, metadata=db.metadata)

    @app.before_request
    def read_first():
        g.items = Item.query.count()

    @stock.try_
    def reserve(session, branch):
        Item.query.one().held += 1
        db.session.flush()
        if branch.payload == "refuse":
            raise Refused
        if branch.payload == "commit":
            db.session.commit()
        return g.get("items")

    @app.get("/stock/held")
    def held():
        return {"held": Item.query.one().held}

    app.register_blueprint(stock.blueprint(), url_prefix="/stock")
    with app.app_context():
        db.create_all()
        db.session.add(Item())
        db.session.commit()
        engine = db.engine
    client = app.test_client()
    yield SimpleNamespace(stock=stock, client=client, held=lambda: client.get("/stock/held").json["held"])
    assert engine.pool.checkedout() == 0
    engine.dispose()


def test_scenario_11_model_query_is_inside_the_barriers_transaction(shop):
    def post(id, payload):
        return shop.client.post("/stock/try", headers=headers_for("try", id), json=payload)

    assert (post("a", "refuse").status_code, post("b", "commit").status_code, shop.held()) == (409, 500, 0)
    assert (post("c", "hold").json, post("c", "hold").json, shop.held()) == (1, 1, 1)


def test_flask_sqlalchemy_serves_threads_that_have_no_app_context(shop):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(call, shop.stock, "try", "t").result().status == 200
        assert pool.submit(shop.stock.purge).result() == 0
    assert shop.held() == 1


def test_a_sessionmaker_gives_handlers_its_own_sessions(sqlite):
    ledger = Ledger(sqlite)
    stock = Participant("stock", sessionmaker(sqlite, info={"shop": 7}))
    stock.try_(lambda session, branch: session.execute(effect(branch)) and session.info)
    assert (call(stock, "try", "t").json, ledger.effects("t")) == ({"shop": 7}, ["try"])


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 413), (5000, 413)])
def test_the_blueprint_limits_bodies(sqlite, chunked, excess, status):
    app = Flask(__name__)
    app.register_blueprint(Ledger(sqlite, "stock.eu").participant.blueprint())
    body = b"1".ljust(protocol.MAX_REQUEST_BYTES + excess)
    environ = {"wsgi.input_terminated": True, "HTTP_TRANSFER_ENCODING": "chunked"} if chunked else {}
    reply = app.test_client().post(
        "/try", headers=headers_for("try", "t"), input_stream=io.BytesIO(body), environ_overrides=environ
    )
    assert (reply.status_code, reply.json.get("code")) == (status, "too_large" if excess else None)


def test_a_migration_generated_by_alembic_runs_as_it_is(database_url):
    engine, metadata = create_engine(database_url), MetaData()
    stock = Participant("stock", engine, metadata=metadata)
    stock.try_(lambda session, branch: "held")
    with engine.begin() as connection:
        context = MigrationContext.configure(connection)
        upgrade = render_python_code(produce_migrations(context, metadata).upgrade_ops, migration_context=context)
        imports = "import sqlalchemy as sa\nfrom sqlalchemy.dialects import mysql\n"
        exec(f"{imports}if True:\n{upgrade}", {"op": Operations(context)})
        assert compare_metadata(context, metadata) == []
    assert call(stock, "try", "t").json == "held"
    engine.dispose()


@pytest.mark.parametrize("write", ["add", "update"])
def test_a_handler_may_read_a_second_bind_but_not_write_to_it(tmp_path, write):
    app, db = Flask(__name__), SQLAlchemy()
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/main.db"
    app.config["SQLALCHEMY_BINDS"] = {"other": f"sqlite:///{tmp_path}/other.db"}
    db.init_app(app)

    class Payout(db.Model):
        __bind_key__ = "other"
        id = db.Column(db.Integer, primary_key=True)

    writes = {"add": lambda: db.session.add(Payout()), "update": lambda: Payout.query.update({"id": 7})}
    with app.app_context():
        db.create_all()
        db.session.add(Payout(id=1))
        db.session.commit()
        ledger = Ledger(db.engine)
        bank = Participant("bank", db)

        @bank.try_
        def pay(session, branch):
            session.execute(effect(branch))
            writes[write]()

        bank.action(lambda session, branch: [Payout.query.count(), session.get(Payout, 1).id])
        assert call(bank, "try", "t").json["code"] == "TransactionBroken"
        assert (ledger.effects("t"), [payout.id for payout in Payout.query]) == ([], [1])
        assert call(bank, "action", "u").json == [1, 1]
        writes[write]()  # Outside a handler the session is the application's again.
        db.session.commit()
