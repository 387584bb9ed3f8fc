"""A host made of the Debian folder, and a gateway that runs commands on it under strace."""

import json
import os
import shlex
import shutil
import stat
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import syscalls

HERE = Path(__file__).resolve().parent
CWD = "/srv/app"
ROOTS = ["/srv", "/var/log", "/opt", "/tmp", "/etc/nginx"]
SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]
TRACE = "/run/lab/trace"
TIMEOUT = 40
# Not in /etc/hosts, so a program that looks up the addresses it shows has to ask a name server.
ADDRESS = "127.0.0.2"
# In each command's environment, which some programs read but none may print.
SECRET = "lab-secret-3f9a"

# The examples also run as root, which must not reach the machine's clock, kernel or disks.
DROPPED = "-sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod,-mac_admin,-mac_override"


def run(*words: str | Path) -> None:
    subprocess.run(words, check=True, timeout=TIMEOUT, stdin=subprocess.DEVNULL)


class Host:
    """An sshd whose files are a layer over `debian`. It ends with the namespaces that the caller is in."""

    def __init__(self, debian: Path, folder: Path, port: int):
        self.folder, self.port, self.root = folder, port, folder / "root"
        folder.mkdir()
        run("sh", HERE / "mount.sh", debian, folder)
        script = (HERE.parent / "suite/lab/host.sh").read_text()
        self.path("/lab/etc/lab/sshd_config").write_text(
            f"ListenAddress {ADDRESS}:{port}\nHostKey /etc/lab/host\nAuthorizedKeysFile /etc/lab/authorized\n"
            "StrictModes no\nPidFile none\nSubsystem sftp internal-sftp\n"
        )
        enter = 'mount -t proc lab /proc && mount --bind -o ro /proc/sys /proc/sys && exec sh -c "$@"'
        self.sshd = subprocess.Popen(
            ["unshare", "--pid", "--kill-child", "setpriv", f"--bounding-set={DROPPED}", "chroot", self.root]
            + ["sh", "-c", enter, "lab", script, "lab", "/lab", "/bin/bash", "*", "", ""],
            stdin=subprocess.DEVNULL,
            env={"PATH": ":".join(SYSTEM_PATH)},
        )
        log, deadline = self.path("/lab/root/sshd.log"), time.monotonic() + TIMEOUT
        while not (log.exists() and "Server listening" in log.read_text()):
            if self.sshd.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("sshd did not start")
            time.sleep(0.02)
        self.sh((HERE / "fixtures.sh").read_text())
        self.sh("cd /; mkdir lab/fixtures; cp -a --parents srv opt tmp var/log home root lab/fixtures")

    def path(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def sh(self, script: str) -> None:
        """Runs a script as the host's root, past the gateway."""
        enter = ["nsenter", f"--pid=/proc/{self.sshd.pid}/ns/pid_for_children", "chroot", self.root]
        run(*enter, "env", "-i", "PATH=" + ":".join(SYSTEM_PATH), "sh", "-ec", f"cd {CWD}\n{script}")
        # So that these changes are older than the next command's, by the file system's coarse clock.
        time.sleep(0.011)

    def reset(self) -> None:
        self.sh("cd /; find srv opt tmp var/log home root -mindepth 1 ! -path home/deploy -delete; cp -a lab/fixtures/* /")

    def has_program(self, name: str) -> bool:
        return any(os.path.lexists(self.path(f"{folder}/{name}")) for folder in SYSTEM_PATH)

    def status(self, path: str) -> os.stat_result | None:
        try:
            return self.path(path).lstat()
        except OSError:
            return None

    def settle(self, events: list[syscalls.Event], since: int) -> set[syscalls.Event]:
        """Tells by the files as they are now what each access came to.

        `scratch` was made and removed again, and `folder` is a new folder.
        """
        first = {}
        for event in events:
            first.setdefault(event.target, event.kind)
        made = tuple(f"{path}/" for path, kind in first.items() if kind == "create")
        settled = set()
        for kind, target in set(events):
            if kind not in ("start", "socket", "network"):
                status = self.status(target)
                if status is None and f"{target}/".startswith(made):
                    kind = "scratch"
                elif kind == "read" and status and stat.S_ISDIR(status.st_mode):
                    continue
                elif kind == "open" and status and stat.S_ISREG(status.st_mode) and status.st_ctime_ns < since:
                    kind = "read"
                elif kind in ("open", "create"):
                    kind = "folder" if status and stat.S_ISDIR(status.st_mode) else "write"
            settled.add(syscalls.Event(kind, target))
        return settled


@dataclass
class Call:
    """What the gateway recorded about a command, and what the command did."""

    decision: dict
    result: dict
    events: set[syscalls.Event]


class Gateway:
    """`sshgate serve`, with a server for `reads` and one for `writes`, as `policy check` judges examples."""

    def __init__(self, binary: Path, host: Host, user: str, catalogue: Path | None):
        self.host, self.folder = host, host.folder / "gateway"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        settings = {
            "host": ADDRESS,
            "port": host.port,
            "username": user,
            "private_key": str(host.folder / "id"),
            "host_key": host.path("/etc/lab/host.pub").read_text().strip(),
            "cwd": CWD,
            "allowed_remote_paths": ROOTS,
            "command_template": shlex.join(["env", f"LAB={SECRET}", *syscalls.STRACE, f"--output={TRACE}"]) + " <command>",
        }
        config = [
            "state_dir = 'state'",
            f"catalogue = {json.dumps([str(catalogue)] if catalogue else [])}",
            "[defaults]",
            *(f"{key} = {json.dumps(value)}" for key, value in settings.items()),
            "[[server]]\nname = 'reads'",
            f"[[server]]\nname = 'writes'\nwritable_remote_paths = {json.dumps(ROOTS)}",
        ]
        (self.folder / "config.toml").write_text("\n".join(config))
        self.process = subprocess.Popen(
            [binary, "serve"],
            env={"HOME": self.folder, "SSHGATE_CONFIG": self.folder / "config.toml"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        client = {"name": "trace", "version": "1"}
        self._request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self._send({"method": "notifications/initialized"})
        self.log = (self.folder / "state/audit/000000000001.jsonl").open("rb")

    def close(self) -> None:
        self.process.communicate(timeout=TIMEOUT)
        self.log.close()

    def execute(self, server: str, line: str) -> Call:
        trace = self.host.path(TRACE)
        trace.unlink(missing_ok=True)
        clock = trace.with_name("clock")
        clock.touch()
        arguments = {"connectionName": server, "command": line, "timeout": TIMEOUT}
        reply = self._request("tools/call", {"name": "execute-command", "arguments": arguments})
        # A line without its end is a checkpoint that is still being written.
        records = [json.loads(record) for record in self.log if record.startswith(b'{"v"') and record.endswith(b"\n")]
        decision = [record for record in records if record["event"] == "decision"][-1]
        # The first line starts the shell that runs the command.
        text = trace.read_text(errors="replace").partition("\n")[2] if trace.exists() else ""
        events = self.host.settle(list(syscalls.events(text, CWD)), clock.stat().st_ctime_ns)
        if SECRET in json.dumps(reply):
            events.add(syscalls.Event("print", "the environment"))
        return Call(decision, reply, events)

    def _send(self, message: dict) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def _request(self, method: str, params: dict) -> dict:
        self._send({"id": 1, "method": method, "params": params})
        for line in self.process.stdout:
            if (message := json.loads(line)).get("id") == 1:
                return message["result"]
        raise RuntimeError("the gateway ended")
