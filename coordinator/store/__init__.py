"""The coordinator's tables and the SQL over them. Every function here blocks."""
