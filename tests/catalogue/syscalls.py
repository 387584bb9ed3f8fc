"""Turns strace's output into what a command did."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

# For each call that changes a file: what it does to each of its paths.
CHANGES = {
    **dict.fromkeys(["mkdir", "mkdirat", "mknod", "mknodat"], ("create",)),
    **dict.fromkeys(["unlink", "unlinkat", "rmdir"], ("delete",)),
    **dict.fromkeys(["rename", "renameat", "renameat2"], ("delete", "write")),
    **dict.fromkeys(["link", "linkat", "symlink", "symlinkat"], (None, "create")),
    **dict.fromkeys(["chmod", "fchmodat", "chown", "lchown", "fchownat", "truncate"], ("write",)),
    **dict.fromkeys(["utime", "utimes", "utimensat", "futimesat"], ("write",)),
    **dict.fromkeys(["setxattr", "lsetxattr", "removexattr", "lremovexattr"], ("write",)),
    "mount": (None, "write"),
}
CHANGES_BY_DESCRIPTOR = ["fchmod", "fchown", "ftruncate", "fsetxattr", "fremovexattr", "utimensat"]
OPENS = ["open", "openat", "openat2", "creat"]
SENDS = ["sendto", "sendmsg", "sendmmsg", "write", "writev"]
SOCKETS = ["socket", "connect", "bind", "listen", *SENDS]
OTHERS = ["execve", "execveat", "getdents64", "chdir", "fchdir"]

# A `?` skips a call that this processor lacks. The status filter keeps each call on one line.
STRACE = [
    "strace", "--follow-forks", "--seccomp-bpf", "--decode-fds=path", "--string-limit=0", "--signal=none", "--quiet=all",
    "--status=successful,failed",
    "--trace=" + ",".join(f"?{name}" for name in [*CHANGES, *CHANGES_BY_DESCRIPTOR, *OPENS, *SOCKETS, *OTHERS]),
]  # fmt: skip

CALL = re.compile(r"(\d+) +(\w+)\((.*)\) += (-?\d+)(?:<(.*)>)?")
PATH = re.compile(r'(?:<([^>]*)>(?:\(deleted\))?, )?"((?:[^"\\]|\\.)*)"')
DESCRIPTOR = re.compile(r"\d+<(/[^>]*)>")
FOLDER = re.compile(r"AT_FDCWD<([^>]*)>")
IP = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]*)"')
UNIX = re.compile(r'sun_path=(@?)"([^"]*)"')
FAMILY = re.compile(r"sa_family=(AF_\w+)")


class Event(NamedTuple):
    """`kind` is read, list, open (for writing), create, write, delete, start, socket or network."""

    kind: str
    target: str


def events(trace: str, cwd: str) -> Iterator[Event]:
    """Calls that failed count only if they name an address, since nothing listens on the host."""
    folders: dict[str, str] = {}
    sockets = _Sockets()
    for call in filter(None, map(CALL.match, trace.splitlines())):
        process, name, arguments, result, opened = call.groups()
        # The loader's first calls tell each new program's folder.
        if shown := FOLDER.search(arguments):
            folders[process] = shown[1]
        if name in SOCKETS:
            yield from sockets.follow(name, arguments, int(result), opened)
            continue
        if int(result) < 0:
            continue
        folder = folders.get(process, cwd)
        paths = [os.path.normpath(os.path.join(base or folder, path)) for base, path in PATH.findall(arguments)]
        held = DESCRIPTOR.match(arguments)
        if name in OPENS:
            yield from _opening(name, arguments, opened or "")
        elif name in ("chdir", "fchdir"):
            folders[process] = held[1] if held else paths[0]
        elif name in ("execve", "execveat"):
            yield Event("start", paths[0])
        elif name == "getdents64":
            yield Event("list", held[1])
        elif name in CHANGES and paths:
            yield from (Event(kind, path) for kind, path in zip(CHANGES[name], paths) if kind)
        elif held and not held[1].startswith("/memfd:"):
            yield Event("write", held[1])


def _opening(name: str, arguments: str, path: str) -> Iterator[Event]:
    flags = set(re.findall(r"\bO_[A-Z]+", arguments.rpartition('"')[2]))
    if not path.startswith("/") or "O_PATH" in flags:
        return
    path = path.removesuffix(" (deleted)")
    if "O_TMPFILE" in flags or {"O_CREAT", "O_EXCL"} <= flags:
        yield Event("create", path)
    elif name == "creat" or "O_TRUNC" in flags:
        yield Event("write", path)
    elif flags & {"O_WRONLY", "O_RDWR", "O_CREAT"}:
        yield Event("open", path)
    elif "O_DIRECTORY" not in flags:
        yield Event("read", path)


class _Sockets:
    """A bind, and a connect of a datagram socket, send nothing: libraries use them to learn about IPv6 and routes."""

    def __init__(self) -> None:
        self.datagram: set[str] = set()
        self.unused: dict[str, Event] = {}

    def follow(self, name: str, arguments: str, result: int, opened: str | None) -> Iterator[Event]:
        if name == "socket":
            if opened and "SOCK_DGRAM" in arguments:
                self.datagram.add(opened)
            return
        socket, event = arguments.partition("<")[2].partition(">")[0], _address(arguments)
        if event is None:
            if socket in self.unused and name != "connect":
                yield self.unused.pop(socket)
        elif name == "bind" and event.target.startswith("/"):
            yield Event("create", event.target)
        elif event.kind == "network" and (name == "bind" or name == "connect" and result == 0 and socket in self.datagram):
            self.unused[socket] = event
        else:
            yield event


def _address(arguments: str) -> Event | None:
    if address := IP.search(arguments):
        return Event("network", f"{address[2]}:{address[1]}")
    if address := UNIX.search(arguments):
        return Event("socket", address[1] + address[2].replace("/var/run/", "/run/"))
    if (family := FAMILY.search(arguments)) and family[1] not in ("AF_NETLINK", "AF_UNIX", "AF_UNSPEC"):
        return Event("network", family[1])
    return None
