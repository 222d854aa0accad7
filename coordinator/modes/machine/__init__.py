"""State machines in Seata's state language, as a mode of the engine."""
