# shellcheck shell=sh
# Given a signal, -t stops after reading the config, before it makes logs, folders and a pid file. -t and -v never send the signal.
program=$1
shift
# -e came with 1.19.5.
"$program" -e stderr -v >/dev/null 2>&1 && set -- -e stderr "$@"
exec "$program" -s reopen "$@"
