"""The barrier makes a branch's effects happen once, whatever is repeated or reordered.

`rules` says what a call may do and imports no database code. `table` applies the rules inside a local transaction.
"""
