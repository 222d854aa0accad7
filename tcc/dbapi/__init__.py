"""What SQL transactions need, whichever library runs them. It imports neither SQLAlchemy nor Django."""

MYSQL_DIALECTS = ("mysql", "mariadb")
SEPARATOR = ";\n"  # Between statements of the toolkit that may be sent together.
