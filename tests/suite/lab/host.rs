//! A real OpenSSH server on loopback, with a file system and a process table of its own.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::eventually;

pub const PASSWORD: &str = "pw-7f3k $x!q";
const PASSWORD_HASH: &str =
    "$6$labsalt$zsoz26cfWe0.UlG4DUF18t6GFwR14oYUv0aYH3/OU9mUvd1mLSPYfqgRKzN74zVZY.t1ukT9059iiyBMsoEIj/";
const UID: u32 = 4242;

pub struct Options<'a> {
    pub shell: &'a str,
    pub sshd: &'a str,
    pub sudoers: &'a str,
    /// What serves the subsystem; nothing if empty.
    pub sftp: &'a str,
    pub is_dropbear: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { shell: "/bin/bash", sshd: "", sudoers: "", sftp: "internal-sftp", is_dropbear: false }
    }
}

pub struct Host {
    root: tempfile::TempDir,
    pub port: u16,
    namespace: Child,
}

pub fn keygen(path: &Path, kind: &str, passphrase: &str) -> String {
    let mut keygen = Command::new("ssh-keygen");
    assert!(keygen.args(["-q", "-C", "", "-t", kind, "-N", passphrase, "-f"]).arg(path).status().unwrap().success());
    fs::read_to_string(path.with_extension("pub")).unwrap().trim().to_owned()
}

impl Host {
    pub fn start() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        // Another program may take the free port first.
        (0..3).find_map(|_| Self::try_start(&options)).expect("sshd did not start; run the tests with tests/run")
    }

    fn try_start(options: &Options) -> Option<Self> {
        let root = tempfile::Builder::new().prefix("sshgate-lab-").tempdir_in("/tmp").unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["etc/lab", "overlay", "home/deploy", "root", "srv/app", "var/log", "tmp"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        fs::set_permissions(at("tmp"), Permissions::from_mode(0o1777)).unwrap();
        for owned in ["home/deploy", "srv", "srv/app"] {
            chown(at(owned), Some(UID), Some(UID)).unwrap();
        }
        keygen(&at("etc/lab/host"), "ed25519", "");
        keygen(&at("etc/lab/host-ecdsa"), "ecdsa", "");
        if options.sshd.contains("host-rsa") {
            keygen(&at("etc/lab/host-rsa"), "rsa", "");
        }
        fs::write(at("etc/lab/authorized"), keygen(&at("id"), "ed25519", "") + "\n").unwrap();
        fs::write(
            at("etc/sudoers"),
            format!("Defaults env_reset\nDefaults secure_path=/usr/sbin:/usr/bin:/sbin:/bin\n{}\n", options.sudoers),
        )
        .unwrap();
        let port = super::free_port();
        let settings = "HostKey /etc/lab/host\nHostKey /etc/lab/host-ecdsa\nAuthorizedKeysFile /etc/lab/authorized\nStrictModes no\n\
                        PidFile none\nLogLevel VERBOSE\nKbdInteractiveAuthentication no";
        let sftp = if options.sftp.is_empty() { String::new() } else { format!("Subsystem sftp {}", options.sftp) };
        fs::write(
            at("etc/lab/sshd_config"),
            format!("ListenAddress 127.0.0.1:{port}\n{sftp}\n{}\n{settings}\n", options.sshd),
        )
        .unwrap();

        let namespace = Command::new("unshare")
            .args(["--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", include_str!("host.sh"), "lab"])
            .arg(root.path())
            .args([options.shell, PASSWORD_HASH, &if options.is_dropbear { port.to_string() } else { String::new() }])
            .arg(super::tools("powershell"))
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        let mut host = Self { root, port, namespace };
        eventually("sshd to start", || host.is_listening() || host.namespace.try_wait().unwrap().is_some());
        (host.is_listening() && TcpStream::connect(("127.0.0.1", port)).is_ok()).then_some(host)
    }

    fn is_listening(&self) -> bool {
        self.sshd_log().contains("Server listening")
            || self.sshd_log().contains("Not backgrounding") && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
    }

    pub fn logins(&self) -> usize {
        self.sshd_log().lines().filter(|line| line.starts_with("Accepted ") && line.contains(" for ")).count()
    }

    /// Its line for known_hosts.
    pub fn known(&self) -> String {
        format!("[127.0.0.1]:{} {}\n", self.port, self.public_key("host"))
    }

    /// Where a path of the host lies on this machine.
    pub fn path(&self, remote: &str) -> PathBuf {
        self.root.path().join(remote.trim_start_matches('/'))
    }

    pub fn key(&self) -> PathBuf {
        self.path("id")
    }

    pub fn public_key(&self, name: &str) -> String {
        self.read(&format!("/etc/lab/{name}.pub")).trim().to_owned()
    }

    /// The file and any new folders belong to the login.
    pub fn put(&self, remote: &str, content: impl AsRef<[u8]>) {
        let path = self.path(remote);
        let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        missing.into_iter().for_each(|made| chown(made, Some(UID), Some(UID)).unwrap());
    }

    pub fn link(&self, remote: &str, target: &str) {
        symlink(target, self.path(remote)).unwrap();
        lchown(self.path(remote), Some(UID), Some(UID)).unwrap();
    }

    pub fn read(&self, remote: &str) -> String {
        fs::read_to_string(self.path(remote)).unwrap_or_default()
    }

    pub fn has(&self, remote: &str) -> bool {
        self.path(remote).symlink_metadata().is_ok()
    }

    pub fn sshd_log(&self) -> String {
        self.read("/root/sshd.log")
    }

    /// Runs a line as the host's root, past the gateway.
    pub fn sh(&self, line: &str) -> String {
        let namespaces = format!("/proc/{}/ns", self.namespace.id());
        let enter = [format!("--mount={namespaces}/mnt"), format!("--pid={namespaces}/pid_for_children")];
        let output = Command::new("nsenter")
            .args(enter)
            .args(["/bin/bash", "-c", line])
            .env("PATH", "/usr/sbin:/usr/bin")
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Puts a script in front of the host's own program of that name.
    pub fn plant(&self, program: &str, script: &str) {
        self.put("/root/planted", format!("#!/bin/sh\n{script}\n"));
        self.install(&self.path("/root/planted"), program);
    }

    /// The same for a program on this machine.
    pub fn install(&self, file: &Path, program: &str) {
        fs::copy(file, self.path("/root/program")).unwrap();
        self.sh(&format!(
            "mountpoint -q /usr/local/sbin || mount -t tmpfs lab /usr/local/sbin; install /root/program /usr/local/sbin/{program}"
        ));
    }

    /// Puts BusyBox's applets in front of the host's programs, and makes its shell `sh`.
    pub fn use_busybox(&self) {
        self.sh("mount -t tmpfs lab /usr/local/sbin && cp /bin/busybox /usr/local/sbin/ && cd /usr/local/sbin && \
                 for applet in $(./busybox --list); do ln -s busybox $applet 2>/dev/null; done; \
                 mount --bind /bin/busybox /usr/bin/dash");
    }

    /// Whether any live process's command line holds `text`.
    pub fn runs(&self, text: &str) -> bool {
        self.sh("ps -e -o stat=,args=").lines().any(|line| !line.starts_with('Z') && line.contains(text))
    }

    /// Every file's name, size, mode and change time, to show that nothing changed.
    pub fn snapshot(&self) -> String {
        self.sh("cd /proc/1/root && find etc home srv tmp var/log -printf '%p %s %m %C@\\n' | sort")
    }

    /// The settings of a server that logs in here, through `port`.
    pub fn login(&self, port: u16) -> String {
        let (key, host_key) = (self.key(), self.public_key("host"));
        let backend = super::backend().map_or_else(String::new, |name| format!("backend = '{name}'\n"));
        format!(
            "host = '127.0.0.1'\nport = {port}\nusername = 'deploy'\nprivate_key = {key:?}\nhost_key = '{host_key}'\n{backend}"
        )
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.namespace.kill();
        let _ = self.namespace.wait();
    }
}
