# shellcheck shell=sh disable=SC2154,SC2086
# Turns a fresh `sh` into a worker. The gateway sets `mark`, `tag` and the environment first.
#
# A second `sh` runs the lines, and a watchdog relays them to it. When the channel's input ends, be it
# by a timeout, a lost link or the gateway's death, the watchdog ends all that the worker started.

# Sets `members` to the live processes in our session or group, or with our tag in their environment.
find_members() {
    members=
    for file in $(
        grep -lsE "\) [^ZX] [0-9]+ ($$ |[0-9]+ $$ )" /proc/[0-9]*/stat
        grep -lsF "SSHGATE_SHELL=$tag" /proc/[0-9]*/environ
    ); do
        pid=${file%/*} && pid=${pid##*/}
        [ "$pid" != "$self" ] && [ -e "$file" ] && members="$members $pid"
    done
    [ -n "$members" ]
}

# Waits a few tenths of a second for them to go.
await_members() {
    for pause in 0.01 0.04 0.15 0.3; do
        find_members || return 0
        sleep $pause
    done
    ! find_members
}

reap() {
    trap '' TERM HUP PIPE
    # TERM comes first because sudo passes it on to its command, which we cannot signal.
    kill -s TERM -- -$$
    if ! read -r self _ </proc/self/stat; then
        sleep 1
        printf '%sleft\n' "$mark"
        kill -s KILL -- -$$
        exit
    fi
    find_members && kill -s TERM $members
    # Stopped first, or a shell could start its next command between two kills.
    await_members || { kill -s STOP $members; kill -s KILL $members; }
    await_members || kill -s KILL $members
    if find_members; then printf '%sleft\n' "$mark"; else printf '%sgone\n' "$mark"; fi
}

exec 3<&0 4>&1
{
    { cat <&3; reap >&4 2>/dev/null; } &
    echo "watchdog=$! mark=$mark; echo \${mark}end >&2; echo \${mark}exit 0"
} | SSHGATE_SHELL=$tag /bin/sh 3<&- 4>&-
exit
