"""What a statement does, judged by its text. No I/O."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from tcc.dbapi import MYSQL_DIALECTS

TableName = tuple[str | None, str]  # With its schema, if the statement names one.

_CACHED_LENGTH = 4000  # Longer statements usually hold their values, and are never seen again.

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_ESCAPED_TEXT = r"'(?:[^'\\]++|\\.)*+'"
_TEXT = re.compile(rf"""{_COMMENT}|\bE{_ESCAPED_TEXT}|'[^']*'|"[^"]*"|(\$\w*\$).*?\1""", re.S | re.I)
# Names in backticks are kept. MySQL runs what is inside /*! */.
_MYSQL_TEXT = re.compile(rf"(`[^`]*`)|/\*M?!\d*|{_COMMENT}|#[^\n]*|{_ESCAPED_TEXT}|\"(?:[^\"\\]++|\\.)*+\"", re.S)


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.I | re.S | re.X)


_TEMPORARY = r"(?!\s+(?:OR\s+REPLACE\s+)?TEMP(?:ORARY)?\b)"
_DDL = rf"(?:CREATE|DROP){_TEMPORARY}|ALTER|TRUNCATE|RENAME|GRANT|REVOKE"
_WRITES = _pattern(rf"""
    (?:INSERT|UPDATE|DELETE|REPLACE|MERGE|CALL|REFRESH|LOAD\s+(?:DATA|XML)|{_DDL})\b
    | DO\s*(?:LANGUAGE\b|$) | COPY\s+[\w.\s]*(?:\([\w\s,]*\))?\s*FROM\b
    | (?:WITH|EXPLAIN\b.*\bANALYZE)\b.*
      \b(?:INSERT\s+(?:OR\s+\w+\s+)?INTO|(?:REPLACE|MERGE)\s+INTO|DELETE\s+FROM|UPDATE\b.*\bSET)\b
""")
_MAY_WRITE = _pattern(r"\bINTO\b|\b(?!(?:count|sum|min|max|avg|coalesce|in|as|and|or|exists|from)\b)\w+\s*\(")
_COMMITS = r"COMMIT|ROLLBACK(?!(?:\s+\w+){0,2}\s+TO\b)|START\s+TRANSACTION"
_ENDS = _pattern(rf"(?:{_COMMITS}|BEGIN|END(?:\s+(?:WORK|TRANSACTION))?\s*$|ABORT|PREPARE\s+TRANSACTION)\b")
# The manuals of MySQL and MariaDB list these under "statements that cause an implicit commit".
_MYSQL_COMMITS = rf"""{_COMMITS}|{_DDL}|(?:UN)?LOCK\s+TABLES?|FLUSH|RESET|(?:UN)?INSTALL|(?:CACHE|LOAD)\s+INDEX
    |(?:ANALYZE|CHECK|OPTIMIZE|REPAIR)\s+(?:\w+\s+)?(?:TABLES?|VIEW)|SET\s+PASSWORD|SET\b[^;]*\bAUTOCOMMIT"""
# What a prepared statement does cannot be seen in its text.
_MYSQL_ENDS = _pattern(rf"(?:{_MYSQL_COMMITS}|BEGIN|XA|EXECUTE)\b")
_ROUTINE_COMMITS = _pattern(rf"(?:^|;|\b(?:BEGIN|THEN|ELSE|DO|LOOP|REPEAT|ATOMIC)\b)\s*(?:{_MYSQL_COMMITS})\b(?!\s*\()")

_WORD = r"(?:`[^`]+`|[\w$]+)"
_NAME = rf"(?:({_WORD})\s*\.\s*)?({_WORD})"
_OPTIONS = r"(?:(?:LOW_PRIORITY|HIGH_PRIORITY|DELAYED|QUICK|IGNORE|INTO|FROM)\s+)*"
_ONE_TARGET = _pattern(rf"\b(?:(?:INSERT|REPLACE)\s+{_OPTIONS}|INTO\s+TABLE\s+){_NAME}")
_TARGET_LIST = _pattern(rf"""
    \b(?:(?<!KEY\s)(?<!FOR\s)UPDATE\s+{_OPTIONS}([^;]*?)\bSET\b | DELETE\s+{_OPTIONS}([^;]*?)(?:\bWHERE\b|;|$))
""")
_SUBQUERY = _pattern(r"\(\s*SELECT\b(?:[^()]|\([^()]*\))*\)")
_LISTED = _pattern(rf"(?:^|,|\b(?:JOIN|FROM|USING)\b)[\s(]*{_NAME}")
_CALLED = _pattern(rf"\bCALL\s+{_NAME}")
# A procedure can catch errors. A mark made after a savepoint would go with a rollback to that savepoint.
_NEEDS_MARK = _pattern(r"\b(?:CALL|HANDLER\s+FOR|SAVEPOINT)\b")


class Effects(NamedTuple):
    writes: bool
    ends_transaction: bool
    tables: tuple[TableName, ...] = ()  # Those that it writes to. Only for MySQL, like `procedures`.
    procedures: tuple[TableName, ...] = ()
    may_write: bool = False  # A SELECT that calls a function, or that has INTO.
    needs_mark: bool = False  # The `Mark` that finds hidden rollbacks must be set before it.


def effects_of(statement: str, dialect: str) -> Effects:
    """The effects of one or more statements that are sent together."""
    read: Callable[[str, bool], Effects] = _read if len(statement) > _CACHED_LENGTH else _read_cached
    return read(statement, dialect in MYSQL_DIALECTS)


def effects_of_routine(body: str) -> Effects:
    """The effects of a MySQL procedure or trigger."""
    code = _mysql_code(body)
    return Effects(True, bool(_ROUTINE_COMMITS.search(code)), _targets(code), _names(_CALLED, code))


def tables_of_view(definition: str) -> tuple[TableName, ...]:
    """The tables of a MySQL view. The server stores each with its schema."""
    return _names(_pattern(rf"\b(?:FROM|JOIN)[\s(]+{_NAME}"), _mysql_code(definition))


def _read(statement: str, is_mysql: bool) -> Effects:
    code = _mysql_code(statement) if is_mysql else _TEXT.sub(" ", statement)
    parts = [part.strip().lstrip("( \n") for part in code.split(";")]
    written = ";".join(part for part in parts if _WRITES.match(part))
    if is_mysql:
        ends, needs_mark = any(map(_MYSQL_ENDS.match, parts)), bool(_NEEDS_MARK.search(code))
        return Effects(bool(written), ends, _targets(written), _names(_CALLED, written), needs_mark=needs_mark)
    if re.match(r"CREATE\s+(?:\w+\s+){0,2}(?:TRIGGER|FUNCTION|PROCEDURE)\b", parts[0], re.I):
        parts = [part for part in parts if part.upper() != "END"]  # That of its body.
    return Effects(bool(written), any(map(_ENDS.match, parts)), may_write=bool(_MAY_WRITE.search(code)))


_read_cached = lru_cache(maxsize=1024)(_read)


def _mysql_code(statement: str) -> str:
    return _MYSQL_TEXT.sub(lambda found: found[1] or " ", statement)


def _targets(code: str) -> tuple[TableName, ...]:
    lists = [updated or deleted for updated, deleted in _TARGET_LIST.findall(_SUBQUERY.sub(" ", code))]
    return _names(_ONE_TARGET, code) + tuple(name for listed in lists for name in _names(_LISTED, listed))


def _names(pattern: re.Pattern[str], code: str) -> tuple[TableName, ...]:
    return tuple((schema.strip("`") or None, name.strip("`")) for schema, name in pattern.findall(code))
