"""Named tokens, and the coordinator as one caller may see and change it."""
