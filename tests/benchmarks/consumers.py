"""Programs that take messages. They use only public names, so that they also run on an earlier commit's code."""

import sys

import sqlalchemy as sa

from tcc import Participant, events


class AnswersAtOnce(Participant):
    def handle(self, *_):
        return 200, {"Content-Type": "application/json"}, b'{"held":1}'


def serve_queues(broker, *names):
    participants = (AnswersAtOnce(name, sa.create_engine("sqlite://")) for name in names)
    events.run(*(events.QueueServer(participant, broker=broker) for participant in participants))


def subscribe(broker, database):
    events.create_tables(engine := sa.create_engine(database))
    subscriber = events.Subscriber("billing", engine, broker=broker)
    insert = sa.text("INSERT INTO invoices (id) VALUES (:id)")
    subscriber.on("order.created")(lambda session, event: session.execute(insert, {"id": event.id}).close())
    subscriber.declare()
    print("declared", flush=True)
    events.run(subscriber)


if __name__ == "__main__":
    {"serve_queues": serve_queues, "subscribe": subscribe}[sys.argv[1]](*sys.argv[2:])
