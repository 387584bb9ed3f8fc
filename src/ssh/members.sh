# shellcheck shell=sh disable=SC2154,SC2086,SC2009,SC2016
# Finds and ends the processes that a command started. The caller sets `tag`, `session` and `members`.

own_pid() {
    exec sh -c 'echo $PPID'
}

# Sets `members` to the live processes that were members before, are children of those, are in `session`,
# or have `tag` in their environment.
find_members() {
    earlier=$(echo $members none | tr ' ' '|') group=${session:-none}
    members=
    if [ -e /proc/sys/kernel/ostype ]; then
        # No -F: with it, BusyBox's grep stops at the first NUL.
        files=$(
            grep -lsE "^($earlier) .*\) [^ZX] |\) [^ZX] (($earlier) |[0-9]+ $group |[0-9]+ [0-9]+ $group )" /proc/[0-9]*/stat
            grep -ls "$tag" /proc/[0-9]*/environ
            echo looked
        )
        # A look that failed, as it does once the login may start no more processes, shows nothing.
        [ "${files%looked}" != "$files" ] || { members=unknown && return; }
        for file in ${files%looked}; do
            found=${file%/*} && found=${found##*/}
            case " $members $self " in *" $found "*) ;; *) [ ! -e "$file" ] || members="$members $found" ;; esac
        done
    else
        # With no way to look, nothing can be said to have gone.
        ps -p $$ >/dev/null || { members=unknown && return; }
        for found in $(
            ps -A -o state= -o pid= -o ppid= -o pgid= |
                sed -nE "/^[^Z][^ ]* +(([0-9]+ +)?($earlier) |[0-9]+ +[0-9]+ +$group\$)/s/^[^ ]+ +([0-9]+).*/\1/p"
        ); do
            case " $self " in *" $found "*) ;; *) ! ps -p "$found" >/dev/null || members="$members $found" ;; esac
        done
    fi
    [ -n "$members" ]
}

# Descendants are noted while their parents still live.
gather_members() {
    for _ in 1 2 3 4 5 6; do
        before=$members
        find_members
        [ "$members" != "$before" ] || break
    done
    [ -n "$members" ]
}

# Waits up to $1 hundredths of a second for them to go.
await_members() {
    waited=0
    while find_members; do
        [ $waited -lt "$1" ] || return 1
        case $waited in 0) pause=01 ;; 1) pause=04 ;; *) pause=10 ;; esac
        sleep 0.$pause
        waited=$((waited + ${pause#0}))
    done
}

# Stopped first, or a shell could start its next command between two kills.
kill_members() {
    kill -s STOP $members
    kill -s KILL $members
    await_members 50 || { kill -s KILL $members && ! find_members; }
}
