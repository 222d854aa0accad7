"""The use cases, shared by every front and by the in-process Coordinator. They run on the engine's loop."""
