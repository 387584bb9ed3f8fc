# shellcheck shell=sh
# Makes a system package manager answer from what is on the disk, with no refresh, log, hook or user's settings.

program=$1
shift
subcommand=
for word; do
    case $word in -*) ;; *) subcommand=${subcommand:-$word} ;; esac
done
export HOME=/dev/null XDG_CONFIG_HOME=/dev/null PYTHONDONTWRITEBYTECODE=1 ZYPP_LOGFILE=/dev/null ZYPP_READONLY_HACK=1

# As root they keep their caches and databases up to date, so root becomes a nobody that may read every file.
reader='setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search'
case "${program##*/} $subcommand" in
# These have to see all processes.
needs-restarting* | 'dnf needs-restarting' | 'yum needs-restarting' | 'zypper ps') reader= ;;
*) [ -w /etc/passwd ] && $reader true 2>/dev/null || reader= ;;
esac

case ${program##*/} in
apt | apt-get)
    # Only a config file can empty a list of hooks.
    printf '#clear %s;\n' AptCli::Hooks APT::Install::Pre-Invoke APT::Install::Post-Invoke-Success APT::Solver APT::Planner |
        $reader "$program" -c /dev/stdin -o Debug::NoLocking=true -o Dir::Log::Planner= "$@"
    exit
    ;;
apk) set -- --no-network "$@" ;;
zypper) set -- --no-refresh "$@" ;;
rpm)
    # A package can bring a script for verifying it.
    for word; do
        case $word in --verify | -V* | -[!-]*V*) set -- --noscripts "$@" ;; esac
    done
    ;;
dnf | yum)
    # Plugins call subscription servers, but these two subcommands are plugins.
    case $subcommand in needs-restarting | versionlock) ;; *) set -- --noplugins "$@" ;; esac
    folder=$($reader mktemp -d) || exit
    trap 'rm -rf "$folder"' EXIT
    trap 'exit 143' HUP INT TERM
    $reader "$program" --cacheonly --setopt=logdir="$folder" "$@"
    exit
    ;;
esac
exec $reader "$program" "$@"
