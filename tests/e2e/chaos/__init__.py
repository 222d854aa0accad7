"""A bank of real processes that moves money while its coordinators, branches and database are killed and frozen."""
