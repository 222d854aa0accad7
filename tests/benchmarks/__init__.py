"""The benchmark behind `make bench`. Each module in `groups` states its method."""
