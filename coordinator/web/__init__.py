"""The coordinator over HTTP: one set of routes behind two fronts, Flask and RSGI."""
