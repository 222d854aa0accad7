"""Compares the store with the participants' barriers, and settles what their evidence proves."""
