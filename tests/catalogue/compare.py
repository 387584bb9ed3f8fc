"""Compares what a command did with the effects that the gateway recorded, and with expected.toml."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lab import SYSTEM_PATH, Call
from syscalls import Event

CHANGES = {"read", "list", "write", "folder", "delete", "scratch"}

# For each key of expected.toml: the events that it excuses, and what its patterns have to look like.
EXCUSES = {
    "reads": ({"read", "list"}, r".*"),
    "starts": ({"start"}, r".*"),
    "sockets": ({"socket", "network"}, r"[^:]*|127\.0\.0\.1:(?!53$)\d+"),
    "scratch": ({"scratch"}, r".*"),
    "volatile": (CHANGES, r"/(run|dev|proc)/.*"),
    "locks": (CHANGES, r".*(lock|-shm|-wal).*|/var/tmp/[^/]+"),
}

# The recorded actions that cover each kind of event.
COVERS = {
    "read": {"read"},
    "list": {"list", "read", "write", "delete"},
    "write": {"write"},
    "folder": {"write"},
    "delete": {"delete", "write"},
}

# These have no effect of their own, and the gateway adds `env` and `sh`. They count only if the sent line names them.
WRAPPERS = {"env", "sh", "timeout", "nice", "ionice", "stdbuf", "xargs"}

# What all programs may read does not include these.
SECRET = re.compile(r"/proc/.*/(environ|mem)")


def glob(pattern: str) -> re.Pattern:
    """`*` stays within a name, `/**` is a folder with all below it, and `{a,b}` is either."""
    meanings = {"/**": "(/.*)?", "*": "[^/]*", "{": "(", ",": "|", "}": ")"}
    return re.compile(re.sub(r"/\*\*|.", lambda part: meanings.get(part[0], re.escape(part[0])), pattern))


@dataclass
class Expectation:
    programs: list[str]
    key: str
    pattern: str
    regex: re.Pattern
    may_be_unused: bool
    is_used: bool = False

    def excuses(self, event: Event) -> bool:
        target = re.sub(r"^(/root|/home/deploy)(?=/|$)", "~", event.target)
        if event.kind == "start" and str(PurePosixPath(target).parent) in SYSTEM_PATH:
            target = PurePosixPath(target).name
        if self.programs == ["*"] and SECRET.fullmatch(target):
            return False
        return event.kind in EXCUSES[self.key][0] and bool(self.regex.fullmatch(target))


class Expected:
    def __init__(self, path: Path):
        tables = tomllib.loads(path.read_text())
        self.absent: dict[str, str] = tables["absent"]
        self.prepare: dict[str, str] = tables["prepare"]
        self.expectations = []
        for table in tables["expect"]:
            programs = table.pop("programs").split()
            varies = table.pop("varies", False)
            if not table.pop("why", None) or not table.keys() <= EXCUSES.keys():
                raise ValueError(f"{path.name}: {programs} needs a `why`, and takes only {list(EXCUSES)}")
            for key, patterns in table.items():
                for pattern in patterns.split():
                    if not re.fullmatch(EXCUSES[key][1], pattern):
                        raise ValueError(f"{path.name}: `{key}` cannot excuse {pattern}")
                    self.expectations.append(Expectation(programs, key, pattern, glob(pattern), varies))

    def differences(self, call: Call, entries: set[str]) -> list[Event]:
        """`entries` are those of the programs that the call runs."""
        own = [each for each in self.expectations if each.programs == ["*"] or entries.intersection(each.programs)]
        found = []
        for event in sorted(call.events):
            if _is_claimed(event, call):
                continue
            if excuse := next((each for each in own if each.excuses(event)), None):
                excuse.is_used = True
            else:
                found.append(event)
        return found

    def unused(self) -> list[Expectation]:
        return [each for each in self.expectations if not each.is_used and not each.may_be_unused]


def programs_of(call: Call) -> set[str]:
    return {effect["program"] for effect in call.decision.get("effects", []) if effect["action"] == "run"}


def _is_claimed(event: Event, call: Call) -> bool:
    path = PurePosixPath(event.target)
    if event.kind == "start":
        named = WRAPPERS.intersection(re.findall(r"\w+", call.decision["sent"]["line"]))
        return str(path.parent) in SYSTEM_PATH and path.name in programs_of(call) | named
    claims = [
        PurePosixPath(effect["path"])
        for effect in call.decision["effects"]
        if effect["action"] in COVERS.get(event.kind, ())
    ]
    # A listing is judged by its top folder, and a new path stands for the folders that lead to it.
    if event.kind == "list":
        return any(path.is_relative_to(claim) for claim in claims)
    if event.kind == "folder":
        return any(claim.is_relative_to(path) for claim in claims)
    return path in claims
