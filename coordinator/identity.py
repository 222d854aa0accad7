"""Who is calling, and what each role may do."""

from enum import Enum, StrEnum

from msgspec import Struct

from tcc.errors import RequestError
from tcc.protocol import is_name


class Role(StrEnum):
    CALLER = "caller"
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


class Permission(Enum):
    """What a route needs. The value says it in words."""

    LOOK = "look at transactions"
    READ_CONTENT = "read payloads and results"
    START = "start transactions"
    STEER = "abort, complete or signal transactions"
    REPAIR = "repair transactions"
    ADMINISTER = "administer the coordinator"


_GRANTS = {
    Role.VIEWER: (Permission.LOOK,),
    Role.CALLER: (Permission.LOOK, Permission.READ_CONTENT, Permission.STEER, Permission.START),
    Role.OPERATOR: (Permission.LOOK, Permission.READ_CONTENT, Permission.STEER, Permission.REPAIR),
    Role.ADMIN: tuple(Permission),
}


class Identity(Struct, frozen=True, omit_defaults=True):
    """Field names are the storage format."""

    name: str | None
    role: Role
    team: str | None = None  # None: every team.
    allow_hosts: tuple[str, ...] = ()  # Empty: all that the coordinator allows.

    def may(self, permission: Permission) -> bool:
        return permission in _GRANTS[self.role]

    def owns(self, team: str | None) -> bool:
        """Whether it may see what belongs to this team."""
        return self.team is None or self.team == team

    def require(self, permission: Permission | None, all_teams: bool = False) -> None:
        """Raises `RequestError` unless it is allowed. A route that declares nothing is for admins of all teams."""
        if permission is None:
            permission, all_teams = Permission.ADMINISTER, True
        if not self.may(permission):
            code = "read_only" if self.role is Role.VIEWER else "forbidden"
            raise RequestError(403, code, f"the role {self.role} may not {permission.value}")
        if all_teams and self.team is not None:
            raise for_all_teams()


ANYONE = Identity(None, Role.ADMIN)  # The coordinator itself, and the callers of one that has no token.


def group_grant(text: str) -> tuple[str, Role, str | None]:
    """Reads `GROUP=ROLE` or `GROUP=ROLE:TEAM`. Raises `ValueError`."""
    group, _, grant = text.rpartition("=")
    role, colon, team = grant.strip().partition(":")
    if not group.strip() or role not in list(Role) or (colon and not is_name(team)):
        raise ValueError(f"{text} is not GROUP=ROLE or GROUP=ROLE:TEAM; the roles are {', '.join(Role)}.")
    return group.strip(), Role(role), team or None


def for_all_teams() -> RequestError:
    return RequestError(403, "forbidden", "this concerns every team, so it needs a token that has no team")
