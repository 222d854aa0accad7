"""Encrypts transactions above the `Store` interface, so that it works with every store."""
