# shellcheck shell=sh
# These variables can load agents, and java prints them. Its counters would be a file in /tmp.
unset JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS
program=$1
shift
exec "$program" -XX:-UsePerfData "$@"
