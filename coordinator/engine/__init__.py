"""Runs any mode: decide, persist, then call. Everything here belongs to one event loop."""
