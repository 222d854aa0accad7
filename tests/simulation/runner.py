"""Runs many seeds, on several cores."""

from collections import Counter
from multiprocessing import get_context

from tests.simulation.world import simulate

CHUNK_SEEDS = 50
CHUNKS_PER_PROCESS = 100  # Caches that production keeps for each engine would otherwise pile up.


def run_seeds(seeds, processes, report):
    """What happened in all, and why each failing seed failed. `report` hears of a failure at once."""
    counts, failures = Counter(), {}
    chunks = [seeds[start : start + CHUNK_SEEDS] for start in range(0, len(seeds), CHUNK_SEEDS)]
    with get_context("spawn").Pool(processes, maxtasksperchild=CHUNKS_PER_PROCESS) as pool:
        for some_counts, some_failures in pool.imap(_run_chunk, chunks):
            counts += some_counts
            failures |= some_failures
            for seed, why in some_failures.items():
                report(f"seed {seed} failed: {why}")
    return counts, failures


def _run_chunk(seeds):
    counts, failures = Counter(), {}
    for seed in seeds:
        try:
            counts += simulate(seed)
        except Exception as error:
            failures[seed] = f"{type(error).__name__}: {error}"[:300]
    return counts, failures
