"""The benchmark's arithmetic and its checks. Nothing here is timed."""

import json
from functools import partial
from itertools import count

import pytest

from coordinator import Coordinator
from tests.benchmarks import report, workloads
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.figures import Figure, Round, WrongResult, take_turns
from tests.benchmarks.fill import fill
from tests.benchmarks.load import read_wrk
from tests.benchmarks.options import loopback_origin


def wrk_output(**changes):
    facts = {"broken": 0, "answered": 3, "wrong": 0, "elapsed": 2, "timings": "0.001 0.009 0.002", "first_wrong": ""}
    return "Running 91s test\n" + "".join(f"{name}={value}\n" for name, value in (facts | changes).items())


def test_systems_take_turns_forwards_and_backwards():
    tick = partial(next, count())
    assert take_turns([tick, tick], rounds=3) == [[0, 3, 4], [1, 2, 5]]


def test_a_ratio_pairs_the_rounds():
    ratio = Figure("ours", "/s", [100, 30, 80]).over(Figure("theirs", "/s", [10, 10, 40]), at_least=4)
    assert (ratio.name, ratio.samples, ratio.median, ratio.met) == ("ours ÷ theirs", [10, 3, 2], 3, False)


def test_the_report_names_missed_targets_and_failed_groups():
    figures = [
        Figure("Rate", "/s", [1234.5, 900, 2000]),
        Figure("Memory", "MB", [150], at_most=150),
        Figure("Share", "×", [0.04567], at_least=0.6),
    ]
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in report.table(figures).splitlines()[2:]] == [
        ["Rate", "1,234 /s", "900 to 2,000", "", ""],
        ["Memory", "150 MB", "", "at most 150", "yes"],
        ["Share", "0.0457 ×", "", "at least 0.6", "NO"],
    ]
    assert report.summary({"core": figures}, {"dtm": "no reply"}).splitlines() == [
        "1 of 2 targets met.",
        "- missed in core: Share is 0.0457 ×, not at least 0.6",
        "- FAILED: dtm: no reply",
    ]


def test_wrk_gives_latencies_only_for_one_caller():
    assert read_wrk(wrk_output(), callers=1) == Round(3, 2, median_ms=2, p99_ms=9)
    assert read_wrk(wrk_output(), callers=64) == Round(3, 2)


@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        (wrk_output(wrong=1, first_wrong="503 a=b"), "1 of 3 replies were wrong, first: 503 a=b"),
        (wrk_output(broken=2), "2 connections broke"),
        (wrk_output(elapsed=""), "not every request was answered"),
        ("unable to connect", "unable to connect"),
    ],
)
def test_a_round_with_a_wrong_or_missing_reply_does_not_count(output, complaint):
    with pytest.raises(WrongResult, match=complaint):
        read_wrk(output, callers=64)


def test_a_round_counts_only_if_its_witnesses_agree():
    def measure(grown, exact):
        witness = Witness("calls", partial(next, iter([7, 7 + grown])), each=4, exact=exact)
        return Contender("ours", lambda seconds: Round(10, seconds), [witness]).measure(2)

    assert measure(40, exact=True).rate == measure(41, exact=False).rate == 5
    for grown, exact in ((39, False), (41, True)):
        with pytest.raises(WrongResult, match=f"ours: {grown} calls, where the replies call for 40"):
            measure(grown, exact)


@pytest.mark.parametrize("size", [100, 1000, 50_000])
def test_payloads_vary_and_have_the_stated_size(size):
    bodies = workloads.tcc(["http://127.0.0.1:1"], size=size).bodies
    payloads = {workloads.encode(branch["payload"]) for body in bodies for branch in json.loads(body)["branches"]}
    assert len(payloads) == 2 * workloads.VARIANTS
    assert set(map(len, payloads)) == {size}


def test_only_a_dtm_on_this_machine_is_accepted():
    assert loopback_origin("http://localhost:36789/api/dtmsvr") == "http://localhost:36789"
    assert loopback_origin("http://[::1]:36789") == "http://[::1]:36789"
    for url in ("http://dtm.invalid:1", "http://127.0.0.1.invalid:1", "http://127.0.0.1:1@dtm.invalid", "127.0.0.1:1"):
        with pytest.raises(ValueError, match="only to this machine"):
            loopback_origin(url)


def test_the_coordinator_finishes_what_was_filled_in(tmp_path, recorder):
    database, urls = f"sqlite:///{tmp_path}/store.db", [f"{recorder.url}/stock", f"{recorder.url}/card"]
    for kind in ("committed", "aborted", "committing"):
        fill(database, 3, kind, urls)
    with Coordinator(database) as coordinator:
        states = [coordinator.wait(found.id, 60).state for found in coordinator.list()]
    assert sorted(states) == ["aborted"] * 3 + ["committed"] * 6
