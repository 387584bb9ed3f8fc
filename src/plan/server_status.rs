//! `server-status`. Each probe is an ordinary line, judged like any other; a refused one is left out.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::command::{self, Line};
use super::{Action, Draft, Planner};
use crate::effect::{Effect, Run};
use crate::error::Result;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerStatus {
    /// Default: all
    sections: Option<Vec<Section>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    Hostname,
    Os,
    Cpu,
    Memory,
    Disks,
    Addresses,
    Gpus,
    Processes,
    Services,
}

/// What a probe finds out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Hostname,
    Release,
    Kernel,
    Uptime,
    Load,
    Cores,
    Model,
    Memory,
    Space,
    Inodes,
    Addresses,
    Gpus,
    Processes,
    Services,
}

/// Each topic's lines are tried in order, until one works.
const PROBES: [(Section, Topic, &[&str]); 14] = [
    (Section::Hostname, Topic::Hostname, &["hostname", "uname -n"]),
    (Section::Os, Topic::Release, &["cat /etc/os-release"]),
    (Section::Os, Topic::Kernel, &["uname -srm"]),
    (Section::Os, Topic::Uptime, &["cat /proc/uptime", "uptime"]),
    (Section::Cpu, Topic::Load, &["cat /proc/loadavg", "uptime"]),
    (Section::Cpu, Topic::Cores, &["nproc", "getconf _NPROCESSORS_ONLN"]),
    (Section::Cpu, Topic::Model, &["grep -m 1 -i -E '^(model name|hardware|cpu model)' /proc/cpuinfo"]),
    (Section::Memory, Topic::Memory, &["cat /proc/meminfo", "free -k"]),
    (Section::Disks, Topic::Space, &["df -kP"]),
    (Section::Disks, Topic::Inodes, &["df -iP"]),
    (Section::Addresses, Topic::Addresses, &["ip -o addr", "ifconfig -a"]),
    (
        Section::Gpus,
        Topic::Gpus,
        &["nvidia-smi --query-gpu=index,memory.total,memory.used,utilization.gpu,temperature.gpu,driver_version,name \
           --format=csv,noheader,nounits"],
    ),
    // Names only: a process's arguments may hold secrets.
    (Section::Processes, Topic::Processes, &["ps -A -o pid,user,rss,pcpu,comm", "ps -o pid,user,rss,comm"]),
    (
        Section::Services,
        Topic::Services,
        &["systemctl list-units --type=service --state=running,failed,auto-restart --no-legend --no-pager --plain"],
    ),
];

/// The same for Windows, in PowerShell. Each prints what its topic's first line above does.
const WINDOWS_PROBES: [(Section, Topic, &str); 11] = [
    (Section::Hostname, Topic::Hostname, "[Environment]::MachineName"),
    (Section::Os, Topic::Release, "'NAME='+[Runtime.InteropServices.RuntimeInformation]::OSDescription"),
    (
        Section::Os,
        Topic::Kernel,
        r#"$v=[Environment]::OSVersion;"$($v.Platform) $($v.Version) $([Runtime.InteropServices.RuntimeInformation]::OSArchitecture)""#,
    ),
    (Section::Os, Topic::Uptime, "[long]([Diagnostics.Stopwatch]::GetTimestamp()/[Diagnostics.Stopwatch]::Frequency)"),
    (Section::Cpu, Topic::Cores, "[Environment]::ProcessorCount"),
    (
        Section::Memory,
        Topic::Memory,
        r#"$o=Get-CimInstance Win32_OperatingSystem;"MemTotal: $($o.TotalVisibleMemorySize)";"MemAvailable: $($o.FreePhysicalMemory)""#,
    ),
    (
        Section::Addresses,
        Topic::Addresses,
        r#"[Net.NetworkInformation.NetworkInterface]::GetAllNetworkInterfaces()|%{$n=$_.Name -replace ' ','_';$_.GetIPProperties().UnicastAddresses|%{"$n inet $($_.Address)/$($_.PrefixLength)"}}"#,
    ),
    (
        Section::Processes,
        Topic::Processes,
        r#"'PID';Get-Process|%{"$($_.Id) - $($_.WorkingSet64 -shr 10) $($_.ProcessName)"}"#,
    ),
    (
        Section::Services,
        Topic::Services,
        r#"Get-Service|?{$_.Status -eq 'Running'}|%{"$($_.Name -replace ' ','_') loaded active running"}"#,
    ),
    (
        Section::Gpus,
        Topic::Gpus,
        "nvidia-smi '--query-gpu=index,memory.total,memory.used,utilization.gpu,temperature.gpu,driver_version,name' '--format=csv,noheader,nounits'",
    ),
    (
        Section::Disks,
        Topic::Space,
        r#"[IO.DriveInfo]::GetDrives()|?{$_.DriveType -eq 'Fixed' -and $_.IsReady}|%{$t=$_.TotalSize -shr 10;$f=$_.AvailableFreeSpace -shr 10;"$($_.Name) $t $($t-$f) $f - /$($_.Name.Trim('\/'))"}"#,
    ),
];

#[derive(Debug)]
pub struct Probe {
    pub section: Section,
    pub topic: Topic,
    pub line: &'static str,
    pub sent: String,
    /// Its part of the plan's effects, until the refused ones are taken out.
    pub(super) effects: Range<usize>,
    /// The rules that leave it out.
    pub refused_by: Option<Vec<String>>,
}

impl Planner for ServerStatus {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        draft.effects.push(Effect::Connect { operation: "login" });
        let wanted = self.sections.as_deref().unwrap_or_default();
        let is_wanted = |section: &Section| wanted.is_empty() || wanted.contains(section);
        if !draft.server.is_raw {
            for (section, topic, lines) in PROBES.iter().filter(|probe| is_wanted(&probe.0)) {
                lines.iter().try_for_each(|line| probe(draft, *section, *topic, line))?;
            }
        } else if !draft.server.login.is_terminal_only {
            for (section, topic, line) in WINDOWS_PROBES.into_iter().filter(|probe| is_wanted(&probe.0)) {
                let run = Run {
                    command: line.to_owned(),
                    program: "powershell".to_owned(),
                    is_whole_line: true,
                    ..Run::default()
                };
                let effects = draft.effects.len()..draft.effects.len() + 1;
                draft.effects.push(Effect::Run(run.into()));
                draft.probes.push(Probe { section, topic, line, sent: line.to_owned(), effects, refused_by: None });
            }
        }
        Ok(Action::Status)
    }
}

fn probe(draft: &mut Draft, section: Section, topic: Topic, text: &'static str) -> Result<()> {
    // Probes read only status files, which are readable wherever they lead, so their routes are dropped.
    let mut own = Draft::new(draft.policy, draft.server, draft.facts);
    let timeout = draft.server.command_timeout;
    let line = Line { text, cwd: Some("/"), stdin: None, sudo: false, timeout, template: None, limits_reads: false };
    let sent = command::plan(&mut own, &line)?.command.sent;
    let effects = draft.effects.len()..draft.effects.len() + own.effects.len();
    draft.effects.append(&mut own.effects);
    draft.probes.push(Probe { section, topic, line: text, sent, effects, refused_by: None });
    Ok(())
}
