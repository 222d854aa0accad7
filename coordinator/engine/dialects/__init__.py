"""Other coordinators' ways of calling a participant. Each module is a `wire.Dialect`."""
