"""Who works on what, and who holds which lock."""

from concurrent.futures import ThreadPoolExecutor

from coordinator.store import causes, claims, nodes
from coordinator.store.records import Encoded
from coordinator.store.values import NOBODY, WOKEN, Due, Extras, Saved, Write
from tests.coordinator.store.driven import DONE, Driven


def claim(store, node, lane, stuck, now, limit):
    return store.move(Due(NOBODY, [lane], stuck, now), limit, node)


def test_claims_are_disjoint_and_take_only_what_is_due(store):
    store.save([Driven(f"t{n}", at=1000.0 + n).write(node=None) for n in range(60)])
    store.save([Driven("elsewhere", host="b").write(node=None), Driven("owned").write()])
    assert sorted(store.backlogs(2000.0)) == [("|a:80", False, 1000.0, 60), ("|b:80", False, 1000.0, 1)]

    with ThreadPoolExecutor(5) as pool:
        taken = list(pool.map(lambda n: claim(store, f"n{n}", "|a:80", False, 1049.5, 15), range(5)))
    taken.append(claim(store, "n5", "|a:80", False, 1049.5, 50))

    assert sorted(id for ids in taken for id in ids) == sorted(f"t{n}" for n in range(50))
    claims.wake(store, "|a:80", 1049.5)
    assert len(claim(store, "late", "|a:80", False, 1049.5, 50)) == 10
    claims.release(store, "node")
    assert "node" not in store.count("owner")
    assert claim(store, "heir", "|", False, 1049.5, 50) == ["owned"]


def test_node_lives_for_its_lease(store):
    now = store.now()
    nodes.announce(store, nodes.Node("a", "here", now - 60, now - 60))
    nodes.announce(store, nodes.Node("b", "there", now - 60, now - nodes.LEASE_SECONDS - 1))
    nodes.announce(store, nodes.Node("a", "here", now - 60, now))

    assert [node.id for node in nodes.live(store, now)] == ["a"]


def test_a_long_dead_node_is_purged_and_can_return(store):
    for id, seen_at in ("dead", 1000.0), ("slow", 1590.0):
        nodes.announce(store, nodes.Node(id, "here", 900.0, seen_at))

    nodes.purge(store, 1601.0)

    assert [one.name for one in store.list_documents(nodes.NODES)] == ["slow"]
    nodes.announce(store, nodes.Node("dead", "here", 900.0, 1602.0))
    assert [node.id for node in nodes.live(store, 1602.0)] == ["dead"]


def test_only_lanes_with_due_work_are_offered(store):
    store.save([Driven("soon").write(node=None), Driven("later", host="b", at=2000.0).write(node=None)])

    assert [[one.lane for one in store.backlogs(now)] for now in (999, 1000)] == [[], ["|a:80"]]
    claims.wake(store, "|b:80", 999)
    assert store.backlogs(999) == [("|b:80", False, WOKEN, 1)]
    assert store.backlogs(1001, due_after=1000) == [("|b:80", False, WOKEN, None)]
    assert sorted(store.backlogs(1001, due_after=999))[0] == ("|a:80", False, 1000.0, 1)
    assert store.count("lane") == {"|a:80": 1, "|b:80": 1}
    assert claim(store, "node", "|b:80", False, 999, 5) == store.find(Due("node"), None) == ["later"]
    assert store.count("owner") == {"node": 1}


def test_a_quarantined_transaction_is_stuck_and_alerts_once(store):
    driven = Driven("t")
    store.save([driven.write()])

    claims.quarantine(store, "t", 1001.0, 1060.0)
    claims.quarantine(store, "t", 1002.0, 1062.0)

    row = store.load(["t"])[0].row
    assert (row.stuck, row.owner, row.due_at, row.cause) == (True, NOBODY, 1062.0, "coordinator resume damaged record")
    assert [one.alert.id for one in store.oldest_alerts(5)] == ["t"]
    assert store.save([driven.write(DONE)]) == [Saved.STALE]


def test_only_what_is_long_overdue_is_flagged_as_abandoned(store):
    store.save([Driven("old").write(node=None), Driven("new", at=1500.0).write(node=None)])

    claims.flag_abandoned(store, "|a:80", "a:80", 1600.0, 1300.0)

    assert store.count("cause") == {f"a:80 resume {causes.ABANDONED}": 1}
    assert claim(store, "node", "|a:80", True, 1600.0, 5) == ["old"]


def locking(id, at, names):
    """The write that requests the locks, the one that releases them, and the transaction."""
    driven = Driven(id, at=at)
    row, driven.transaction.locks = driven.write(node=None).row, names
    request, release = Extras(Encoded(b""), names, False, None, at), Extras(Encoded(b""), [], True, None, at)
    return Write(row, request), Write(row._replace(version=2, owner=None, finished_at=at), release), driven.transaction


def test_locks_are_granted_all_or_none_in_order_of_arrival(store):
    first, second, third = locking("1", 1000.0, ["x"]), locking("2", 1001.0, ["x", "y"]), locking("3", 1002.0, ["y"])
    store.save([third[0], second[0], first[0]])

    assert store.acquire_locks(third[2]) == "y is taken or awaited by 2"
    assert store.acquire_locks(second[2]) == "x is taken or awaited by 1"
    assert [store.acquire_locks(first[2]), store.acquire_locks(first[2])] == [None, None]
    assert store.first_in_line(["x", "y", "z"]) == {"x": ("1", True), "y": ("2", False)}

    assert store.save([first[1]]) == [Saved.YES]

    woken = store.load(["2"])[0].row
    assert (woken.due_at, woken.version) == (WOKEN, 2)
    assert store.acquire_locks(second[2]) is None
    assert store.first_in_line(["x", "y"]) == {"x": ("2", True), "y": ("2", True)}


def test_a_holder_keeps_its_lock_from_an_older_transaction_and_from_a_stale_release(store):
    holder, older = locking("holder", 1001.0, ["x"]), locking("older", 1000.0, ["x"])
    store.save([holder[0]])
    assert store.acquire_locks(holder[2]) is None
    stale = Write(holder[1].row._replace(version=5), holder[1].extras)

    assert store.save([older[0], stale]) == [Saved.YES, Saved.STALE]

    assert store.acquire_locks(older[2]) == "x is taken or awaited by holder"
    assert store.first_in_line(["x"]) == {"x": ("holder", True)}


def test_a_write_grants_the_locks_that_are_free_and_a_release_hands_them_on(store):
    first, second, third = locking("1", 1000.0, ["x"]), locking("2", 1001.0, ["x", "y"]), locking("3", 1002.0, ["y"])

    def granted_by(*writes):
        assert store.save(list(writes)) == [Saved.YES] * len(writes)
        return [grant for write in writes for grant in write.extras.grants]

    assert granted_by(third[0], second[0], first[0]) == [("1", first[2].run, 1)]
    assert store.first_in_line(["x", "y"]) == {"x": ("1", True), "y": ("2", False)}
    assert granted_by(first[1]) == [("2", second[2].run, 2)]
    assert store.first_in_line(["x", "y"]) == {"x": ("2", True), "y": ("2", True)}
    assert store.acquire_locks(third[2]) == "y is taken or awaited by 2"


def test_a_waiter_that_needs_another_lock_is_granted_none(store):
    one, other, both = locking("1", 1000.0, ["x"]), locking("2", 1001.0, ["y"]), locking("3", 1002.0, ["x", "y"])
    store.save([one[0], other[0], both[0]])

    assert store.save([one[1]]) == [Saved.YES]
    assert one[1].extras.grants == [] and store.first_in_line(["x"]) == {"x": ("3", False)}
    assert store.save([other[1]]) == [Saved.YES]
    assert other[1].extras.grants == [("3", both[2].run, 3)]
