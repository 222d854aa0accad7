"""The periodic jobs, on APScheduler. They live in memory; what is due, and when, lives in the store."""

from coordinator.scheduler.job import Job
from coordinator.scheduler.jobs import engine_jobs, upkeep_jobs

__all__ = ["Job", "engine_jobs", "upkeep_jobs"]
