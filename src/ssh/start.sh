# shellcheck shell=sh disable=SC2154,SC2086
# Turns a fresh `sh` into a worker. The gateway sets `mark`, `tag` and the environment first.
#
# A second `sh` runs the lines, and a watchdog relays them to it. When the channel's input ends, be it
# by a timeout, a lost link or the gateway's death, the watchdog ends all that the worker started.

# Sets `members` to the live processes in our session or group, with our tag in their environment, found
# earlier, or started by one found earlier.
find_members() {
    earlier=$(echo $members $$ | tr ' ' '|')
    members=
    for file in $(
        grep -lsE "^($earlier) .*\) [^ZX] |\) [^ZX] (($earlier) |[0-9]+ $$ |[0-9]+ [0-9]+ $$ )" /proc/[0-9]*/stat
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
    if ! read -r self _ </proc/self/stat; then
        kill -s TERM -- -$$
        sleep 1
        printf '%sleft\n' "$mark"
        kill -s KILL -- -$$
        exit
    fi
    # Descendants are noted while their parents still live.
    members=
    for _ in 1 2 3 4 5 6; do
        before=$members
        find_members
        [ "$members" != "$before" ] || break
    done
    # TERM comes first because sudo passes it on to its command, which we cannot signal.
    kill -s TERM -- -$$ $members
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
