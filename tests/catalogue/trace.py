#!/usr/bin/env python3
"""Checks the catalogue against the real programs.

Sends each entry's `reads` and `writes` examples through the gateway to a Debian host, as a plain user and as root,
and compares what strace sees with the effects that the gateway recorded. It takes root, and runs in namespaces of
its own with no network but loopback.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

sys.dont_write_bytecode = True

from compare import Expected, programs_of
from lab import HERE, Gateway, Host, run

USERS = ["deploy", "root"]
DEADLINE = 900

# Entries that hide what their programs do, with the difference that each must cause.
WRONG_ENTRIES = {
    "cat app.log": ("read", "/srv/app/app.log"),
    "ls conf": ("list", "/srv/app/conf"),
    "touch /tmp/new": ("write", "/tmp/new"),
    "tee notes.txt": ("write", "/srv/app/notes.txt"),
    "sed -n wnew data.json": ("write", "/srv/app/new"),
    "rm app.log": ("delete", "/srv/app/app.log"),
    "setsid uname": ("start", "/usr/bin/uname"),
    "getent hosts db.invalid": ("network", "127.0.0.1:53"),
    "printenv": ("print", "the environment"),
    "curl http://127.0.0.1:9/": ("network", "127.0.0.1:9"),
}


@dataclass
class Report:
    faults: list[str] = field(default_factory=list)
    traced: set[tuple[str, str]] = field(default_factory=set)
    succeeded: set[tuple[str, str]] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)


class Tracer:
    def __init__(self, options: argparse.Namespace):
        self.options, self.report = options, Report()
        self.expected = Expected(HERE / "expected.toml")
        self.entries: dict[str, dict] = {}
        for folder in filter(None, [HERE.parents[1] / "policies/catalogue", options.catalogue]):
            for path in sorted(folder.glob("*.toml")):
                self.entries |= tomllib.loads(path.read_text())
        self.entry_of = {name: key for key, entry in self.entries.items() for name in [key, *entry.get("also", [])]}
        if unknown := set(options.programs) - self.entry_of.keys():
            sys.exit(f"not in the catalogue: {' '.join(sorted(unknown))}")
        self.chosen = [self.entry_of[name] for name in options.programs] or list(self.entries)

    def examples(self, name: str) -> list[tuple[str, str]]:
        examples = self.entries[name].get("examples", {})
        return [(kind, line) for kind in ("reads", "writes") for line in examples.get(kind, [])]

    def trace_as(self, user: str, host: Host) -> None:
        gateway = Gateway(self.options.binary, host, user, self.options.catalogue)
        for name in filter(self.examples, self.chosen):
            if self.entries[name].get("builtin") or host.has_program(name):
                self.trace_entry(name, user, gateway)
            else:
                self.report.missing.add(name)
        gateway.close()

    def trace_entry(self, name: str, user: str, gateway: Gateway) -> None:
        host, prepare = gateway.host, self.expected.prepare.get(name)
        for kind, line in self.examples(name):
            if prepare:
                host.sh(f"{prepare}\nchown -R deploy /srv /tmp")
            call = gateway.execute(kind, line)
            fields = call.result.get("structuredContent", {})
            label = f"{name}: `{line}` as {user}"
            if self.options.verbose:
                sys.stdout.write(f"{label}: exit {fields.get('exitCode')} {fields.get('stderr', '')[:200]!r}\n")
            if call.result.get("isError") or fields["exitCode"] == 127 or not call.events:
                self.report.faults.append(f"{label} did not run: {call.result['content'][0]['text'][:300]}")
            else:
                self.report.traced.add((name, line))
                if fields["exitCode"] == 0:
                    self.report.succeeded.add((name, line))
                entries = {name, *(self.entry_of.get(program, program) for program in programs_of(call))}
                for event in self.expected.differences(call, entries):
                    self.report.faults.append(f"{label}: {event.kind} {event.target}")
            changed = (event.target for event in call.events if event.kind in ("write", "folder", "delete"))
            if prepare or any(not path.startswith("/dev/") for path in changed):
                host.reset()

    def check_itself(self, host: Host) -> None:
        wrong = host.folder / "wrong.toml"
        wrong.write_text("".join(f"[{line.split()[0]}]\nstyle = 'plain'\noperands = 'text*'\n" for line in WRONG_ENTRIES))
        gateway = Gateway(self.options.binary, host, USERS[0], wrong)
        for line, difference in WRONG_ENTRIES.items():
            if difference not in self.expected.differences(gateway.execute("reads", line), set()):
                self.report.faults.append(f"self-check: a wrong entry for `{line}` was not caught")
        gateway.close()
        host.reset()

    def check_expectations(self) -> None:
        """An excuse that nothing needs today would hide a fault tomorrow."""
        faults, missing, absent = self.report.faults, self.report.missing, self.expected.absent.keys()
        faults += [f"{name} is missing: add its package to packages.txt, or list it as absent" for name in missing - absent]
        if not self.options.programs:
            faults += [f"expected.toml: {name} is not absent" for name in absent - missing]
            faults += [
                f"expected.toml: nothing needs `{each.key}` {each.pattern} of {' '.join(each.programs)}"
                for each in self.expected.unused()
            ]

    def summary(self) -> str:
        report = self.report
        return (
            f"{len({name for name, _ in report.traced})} entries traced, {len(report.traced)} examples traced "
            f"({len(report.succeeded)} exited with 0), {len(report.faults)} differences\n"
            f"{sum(not self.examples(name) for name in self.chosen)} entries allow no example\n"
            f"{len(report.missing)} programs missing: {' '.join(sorted(report.missing))}"
        )


def parse_options() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=absolute, help="sshgate")
    parser.add_argument("debian", type=absolute, help="the folder that install.sh filled")
    parser.add_argument("programs", nargs="*", help="default: all")
    parser.add_argument("--catalogue", type=absolute, help="a folder of entries that replace the built-in ones")
    parser.add_argument("--verbose", action="store_true", help="print how each example ended")
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("this takes root")
    if not (options.debian / "installed").exists():
        parser.error(f"run tests/catalogue/install.sh {options.debian} first")
    return options


def main() -> int:
    options = parse_options()
    # All mounts and processes end with the first process of the namespaces.
    if os.environ.get("TRACE_FOLDER") is None:
        with tempfile.TemporaryDirectory(prefix="sshgate-trace-") as folder:
            unshare = ["unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--mount-proc", "--kill-child"]
            command = [*unshare, sys.executable, *sys.argv]
            return subprocess.run(command, env={**os.environ, "TRACE_FOLDER": folder}, timeout=DEADLINE, check=False).returncode

    folder = Path(os.environ["TRACE_FOLDER"])
    os.umask(0o022)
    run("mount", "-t", "tmpfs", "-o", "mode=700", "lab", folder)
    run("ip", "link", "set", "lo", "up")
    run("ip", "route", "add", "192.0.2.1", "dev", "lo")
    tracer = Tracer(options)
    hosts = [Host(options.debian / "root", folder / user, 2200 + number) for number, user in enumerate(USERS)]
    tracer.check_itself(hosts[0])
    with ThreadPoolExecutor() as pool:
        list(pool.map(tracer.trace_as, USERS, hosts))
    tracer.check_expectations()
    print(*sorted(tracer.report.faults), tracer.summary(), sep="\n")
    return 1 if tracer.report.faults else 0


if __name__ == "__main__":
    sys.exit(main())
