"""Gives an output the permissions of the file that it replaces, so that nobody can read it who could not before."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ACL = "system.posix_acl_access"


class Permissions(NamedTuple):
    mode: int
    owner: int
    group: int
    acl: bytes | None

    @classmethod
    def of(cls, path: Path) -> "Permissions | None":
        """Return None if there is no such file."""
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        acl = None
        with suppress(OSError, AttributeError):  # Only Linux has this call, and most files have no access control list.
            acl = os.getxattr(path, _ACL)
        return cls(stat.S_IMODE(status.st_mode) & 0o777, status.st_uid, status.st_gid, acl)

    def give_to(self, path: Path) -> None:
        """Give them to a file that only its owner can read so far. Where that fails, it stays so."""
        with suppress(OSError):
            os.chown(path, -1, self.group)
        with suppress(OSError, AttributeError):  # The file may have inherited a list from its folder.
            os.removexattr(path, _ACL)
        with suppress(OSError):
            if path.stat().st_gid != self.group:
                # The members of either group now count as others, or the reverse. So all get only what both had.
                shared = 0 if self.acl else self.mode >> 3 & self.mode & 0o7
                path.chmod(self.mode & 0o700 | shared << 3 | shared)
            elif self.acl:
                os.setxattr(path, _ACL, self.acl)  # This sets the mode too.
            else:
                path.chmod(self.mode)
        with suppress(OSError):  # Only root can give a file away.
            os.chown(path, self.owner, -1)
