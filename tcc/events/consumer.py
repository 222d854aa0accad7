"""Takes a queue's messages, handles several at a time, and acknowledges each only once it has been handled."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import CancelledError, Future
from functools import partial
from queue import SimpleQueue

from tcc import arguments
from tcc.events.brokers import Broker, BrokerUnavailable, Delivery, Queue, Subscription
from tcc.events.event import KEY_HEADER
from tcc.events.workers import STOP_SECONDS, Job, Worker

_RECEIVE_SECONDS = 0.1

Handling = Future[None] | asyncio.Future[None]  # The second kind only on the broker's own loop.
Handle = Callable[[Delivery], Handling | None]
_Lane = deque[tuple[Subscription, Delivery, Exception | None]]  # With why the first attempt failed, if it is over.


class Consumer(Worker):
    """Handles the messages of one key in sequence, in a lane. If `handle` raises, it is called again after a pause.

    `handle` may return a future instead of waiting for it, if order does not matter. The message is then acknowledged
    when the future is done. If `handle` always returns at once, `never_blocks` has it called on the thread that
    receives the message, which may be the broker's event loop.

    A quorum queue drops a message that was requeued too often. So nothing is received until `check_ready` passes, and
    a consumer that is stopping first handles the messages that were requeued before.
    """

    def __init__(
        self,
        label: str,
        broker: Broker,
        queue: Queue,
        handle: Handle,
        threads: int,
        check_ready: Callable[[], object] = lambda: None,
        never_blocks: bool = False,
    ) -> None:
        arguments.require_count("threads", threads)
        super().__init__(label)
        self._broker = broker
        self._queue = queue
        self._handle = handle
        self._check_ready = check_ready
        self._never_blocks = never_blocks
        self._unfinished: set[Handling] = set()
        self._thread_count = threads
        self._subscription: Subscription | None = None
        self._lanes_lock = threading.Lock()

    def _open(self) -> Iterable[Job]:
        self._lanes: dict[Hashable, _Lane] = {}
        self._new_lanes: SimpleQueue[tuple[Hashable, _Lane] | None] = SimpleQueue()
        # Declare the queue before `start()` returns. If the broker is down, `_receive` reports that.
        with contextlib.suppress(BrokerUnavailable):
            self._broker.declare(self._queue)
        return [self._receive, *[self._process_lane] * self._thread_count]

    def _wake(self) -> None:
        for _ in range(self._thread_count):
            self._new_lanes.put(None)

    def _close(self) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        while self._unfinished and time.monotonic() < deadline:
            time.sleep(0.005)
        if self._subscription is not None:
            draining = threading.Thread(target=self._drain, args=[self._subscription], name=self.label, daemon=True)
            draining.start()
            draining.join(STOP_SECONDS)
        self._unsubscribe()
        self._broker.close()

    def _drain(self, subscription: Subscription) -> None:
        try:
            self._enqueue(subscription, subscription.receive(0))
            with self._lanes_lock:
                lanes = [list(lane) for lane in self._lanes.values()]
            for lane in lanes:
                for source, delivery, _ in lane:
                    if not (source is self._subscription and delivery.is_counted):
                        break
                    self._handle_and_wait(delivery)
                    source.acknowledge(delivery)
        except Exception as error:
            self._report(error, 1)

    def _receive(self) -> float:
        is_new = self._subscription is None
        if self._subscription is None:
            stopping = self._stopping
            self._check_ready()
            if stopping.is_set():
                return 0
            self._subscription = self._broker.subscribe(self._queue)
        subscription = self._subscription
        try:
            if is_new:
                subscription.push_to(partial(self._take, subscription))
            self._take(subscription, subscription.receive(_RECEIVE_SECONDS))
        except BrokerUnavailable:
            self._unsubscribe()
            raise
        return 0

    def _take(self, subscription: Subscription, deliveries: list[Delivery]) -> None:
        if not (self._never_blocks and self._is_current(subscription)):
            self._enqueue(subscription, deliveries)
            return
        for delivery in deliveries:
            if error := self._first_attempt(subscription, delivery):
                self._enqueue(subscription, [delivery], error)

    def _enqueue(self, subscription: Subscription, deliveries: list[Delivery], error: Exception | None = None) -> None:
        for delivery in deliveries:
            key = delivery.message.headers.get(KEY_HEADER) or object()
            with self._lanes_lock:
                lane = self._lanes.setdefault(key, deque())
                lane.append((subscription, delivery, error))
                if len(lane) == 1:
                    self._new_lanes.put((key, lane))

    def _unsubscribe(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription is not None:
            with contextlib.suppress(BrokerUnavailable):
                subscription.close()

    def _process_lane(self) -> float:
        if (taken := self._new_lanes.get()) is None:
            return 0
        key, lane = taken
        while True:
            if not self._settle(*lane[0]):
                return 0
            with self._lanes_lock:
                lane.popleft()
                if not lane:
                    self._lanes.pop(key, None)
                    return 0

    def _settle(self, subscription: Subscription, delivery: Delivery, error: Exception | None) -> bool:
        """Handle and acknowledge one message, with retries. Returns False if the consumer is stopping."""
        if error is None and self._is_current(subscription):
            error = self._first_attempt(subscription, delivery)
            if error is None:
                return True
        failures = 0
        while error is not None:
            failures += 1
            self._stopping.wait(self._report(error, failures))
            if not self._is_current(subscription):
                break
            try:
                self._handle_and_wait(delivery)
                subscription.acknowledge(delivery)
                return True
            except Exception as raised:
                error = raised
        return not self._stopping.is_set()

    def _is_current(self, subscription: Subscription) -> bool:
        """If the subscription has ended, the broker redelivers its messages in order to the next one."""
        return subscription is self._subscription and not self._stopping.is_set()

    def _first_attempt(self, subscription: Subscription, delivery: Delivery) -> Exception | None:
        try:
            if (future := self._handle(delivery)) is None:
                subscription.acknowledge(delivery)
                return None
        except Exception as error:
            return error
        self._unfinished.add(future)
        future.add_done_callback(partial(self._finish, subscription, delivery))
        return None

    def _finish(self, subscription: Subscription, delivery: Delivery, future: Handling) -> None:
        try:
            if future.cancelled():
                raise CancelledError  # asyncio's own is not an `Exception`.
            future.result()
            subscription.acknowledge(delivery)
        except Exception as error:
            self._enqueue(subscription, [delivery], error)
        finally:
            self._unfinished.discard(future)

    def _handle_and_wait(self, delivery: Delivery) -> None:
        if future := self._handle(delivery):
            future.result()
