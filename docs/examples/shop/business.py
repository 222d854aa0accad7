"""Three services, each with a database of its own. Both styles of saga use these same functions."""

import time

from sqlalchemy import create_engine, text

from tcc import Refused, events


def open_database(directory, name, *statements):
    engine = create_engine(f"sqlite:///{directory}/{name}.db")
    events.create_tables(engine)
    with engine.begin() as connection:
        for statement in statements:
            connection.execute(text(statement))
    return engine


def open_databases(directory):
    return (
        open_database(directory, "orders", "CREATE TABLE orders (id TEXT PRIMARY KEY, state TEXT)"),
        open_database(directory, "inventory", "CREATE TABLE stock (units INTEGER)", "INSERT INTO stock VALUES (5)"),
        open_database(directory, "payment", "CREATE TABLE wallet (cents INTEGER)", "INSERT INTO wallet VALUES (5000)"),
    )


def add_order(session, id):
    session.execute(text("INSERT INTO orders VALUES (:id, 'pending')"), {"id": id})


def set_order_state(session, id, state):
    session.execute(text("UPDATE orders SET state = :state WHERE id = :id"), {"id": id, "state": state})


def reserve_stock(session, order):
    if not session.execute(text("UPDATE stock SET units = units - :units WHERE units >= :units"), order).rowcount:
        raise Refused("out of stock")


def release_stock(session, order):
    session.execute(text("UPDATE stock SET units = units + :units"), order)


def charge_wallet(session, order):
    if not session.execute(text("UPDATE wallet SET cents = cents - :cents WHERE cents >= :cents"), order).rowcount:
        raise Refused("not enough money")


def refund_wallet(session, order):
    session.execute(text("UPDATE wallet SET cents = cents + :cents"), order)


def go_shopping(place_order, orders, inventory, payment):
    """One order that succeeds, one that cannot be paid, and one for more than there is."""
    for id, units, cents in [("order-1", 2, 2000), ("order-2", 1, 9000), ("order-3", 9, 100)]:
        place_order(id, {"units": units, "cents": cents})
        while (state := read(orders, "SELECT state FROM orders WHERE id = :id", id=id)) == "pending":
            time.sleep(0.02)
        units, cents = read(inventory, "SELECT units FROM stock"), read(payment, "SELECT cents FROM wallet")
        print(f"{id} {state}: {units} in stock, {cents} cents in the wallet")


def read(engine, query, **parameters):
    with engine.connect() as connection:
        return connection.scalar(text(query), parameters)
