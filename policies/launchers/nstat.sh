# shellcheck shell=sh
# Totals since boot. The change since the last call would take a history file.
program=$1
shift
exec "$program" -as "$@"
