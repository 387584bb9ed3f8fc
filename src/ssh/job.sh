# shellcheck shell=sh disable=SC2154,SC2086,SC2046,SC2034,SC3067
# Starts, watches and ends jobs. The gateway sets `job`, and loads members.sh.
#
# A job is known by its first process: `pid`, its `job_session` and when it was `born`. A pid whose process
# was born at another time has been recycled, and is never signalled.

# Prints a live process's session and time of birth.
birth() (
    if [ -e /proc/sys/kernel/ostype ]; then
        read -r boot </proc/sys/kernel/random/boot_id
        stat=$(cat "/proc/$1/stat") && set -- ${stat##*) } && [ "$1" != Z ] && echo "$4 ${boot%%-*}.${20}"
    else
        set -- $(ps -o state= -o pgid= -o lstart= -p "$1") && [ "${1%"${1#?}"}" != Z ] && echo "$2 $5.$6.$7"
    fi
) 2>/dev/null

# Takes a pid and its time of birth.
is_alive() {
    now=$(birth "$1")
    [ -n "$2" ] && [ "${now#* }" = "$2" ]
}

# A background job lasts for as long as something of it can still print, which is how long its keeper lives.
is_running() {
    is_alive "$pid" "$born" || is_alive "$keeper" "$keeper_born"
}

# Runs in the job's first process. The variable marks all that it starts.
become_job() {
    export SSHGATE_JOB=$job
    pid=$(own_pid)
    set -- $(birth "$pid")
    # Dropbear gives a command no session of its own, and its session holds the whole connection.
    [ "$1" = "$leader" ] || set -- none "$2"
    process="$pid $1 $2"
}

# Takes the signal, the grace in hundredths of a second, and whether to force. Sets `outcome`.
end_job() {
    self=$(own_pid) tag=SSHGATE_JOB=$job session='' members='' own_session='' outcome=already
    if is_alive "$pid" "$born"; then members=$pid; fi
    if is_running; then own_session=$job_session; fi
    gather_members || [ -n "$own_session" ] || return
    [ -z "$members" ] || kill -s "$1" $members
    outcome=by-signal
    if ! await_members "$2"; then
        [ -n "$3" ] || { outcome=alive && return; }
        kill_members
        outcome=by-kill
    fi
    [ -n "$3" ] || return
    # What has lost both its parent and the variable is still in the session.
    session=$own_session
    await_members 30 && return
    kill -s TERM $members
    await_members 50 || { kill_members && outcome=by-kill; } || outcome=left
}

# The rest is for background jobs, each of which has a private folder.

make_folder() {
    for dir in "$HOME" /tmp; do
        for old in "$dir"/.sshgate-job-*; do
            [ ! -O "$old" ] || [ -L "$old" ] || [ -z "$(find "$old" -prune -mtime +"$days")" ] || rm -rf "$old"
        done
        dir=$dir/.sshgate-$job
        mkdir -m 700 "$dir" || continue
        : >"$dir/stdout" && : >"$dir/stderr" && reserve process && reserve code && reserve killed && return
        rm -rf "$dir"
    done
    echo 'neither the home nor /tmp has room for its folder' >&2
    return 1
}

# Takes a note's place on the disk, which may be full by the time that there is something to note.
reserve() {
    printf '%200s\n' '' >"$dir/$1" && [ -s "$dir/$1" ]
}

# Only a note's first line counts.
note() {
    echo "$2" 1<>"$dir/$1"
}

find_folder() {
    for dir in "$HOME/.sshgate-$job" "/tmp/.sshgate-$job"; do
        [ -O "$dir" ] && [ ! -L "$dir" ] && read -r pid job_session born keeper _ keeper_born <"$dir/process" &&
            [ -n "$pid" ] && return
    done
    return 1
}

# Keeps the start of a stream up to the cap as it comes, and its very end once it is over.
# No write of tee may fail: after that, the one of uutils garbles its other output or hangs.
spool() {
    {
        tee /dev/fd/2 | {
            (trap '' XFSZ && ulimit -f "$blocks" && exec dd bs=65536 >"$dir/$1") 2>/dev/null
            cat >/dev/null
        }
    } 2>&1 | tail -c 65536 >"$dir/$1.tail"
}

# Answers the gateway, then ends the shell that sshd waits for. What is left has no terminal to lose.
announce() {
    become_job
    status=0
    # A job that cannot be found again must not run.
    note process "$process $keeper $(birth "$keeper")" 2>&6 || status=125
    echo "${mark}end" >&6
    echo "${mark}exit $status" >&5
    exec 5>&- 6>&-
    kill -s KILL $PPID
    [ $status = 0 ] || exit
    mark=sshgate-sudo:
}

# Runs the gateway's `run_job` beside a timer.
detach() {
    kill -s KILL "$watchdog"
    exec 5>&1 6>&2 </dev/null >/dev/null 2>&1
    (
        keeper=$(own_pid)
        keep_time &
        timer=$!
        { { run_job; note code $?; } | spool stdout; } 3>&1 | spool stderr
        kill "$timer"
    )
    exit
}

# Ends the job at its limit, whatever has become of its folder or of this timer's own sleep.
keep_time() {
    trap 'kill $!; exit' TERM
    own_keeper=$keeper own_keeper_born=$(birth "$keeper")
    deadline=$(($(date +%s) + ${limit%.*} + 1))
    until
        sleep "$limit" &
        wait $!
    do
        limit=$((deadline - $(date +%s)))
        [ "$limit" -gt 0 ] || break
    done
    trap '' TERM
    # A job with a very short limit may not have begun yet.
    for _ in 1 2 3 4 5; do find_folder || sleep 0.1; done
    if find_folder && [ "$keeper" = "$own_keeper" ]; then stop_job timeout TERM 200 yes; fi
    # All of the job descends from its keeper.
    pid=$own_keeper born=${own_keeper_born#* } job_session=none keeper_born=
    ! is_running || end_job TERM 200 yes
}

# Takes why, then the arguments of end_job.
stop_job() {
    was_alive=
    if is_running; then was_alive=yes && note killed "$1"; fi
    shift
    end_job "$@"
    case $outcome$was_alive in aliveyes | alreadyyes) note killed '' ;; left*) note killed left ;; esac
}

# Waits up to $1 tenths of a second for the job's end, then prints how it stands.
tell_job() {
    find_folder || { echo missing && return 1; }
    ticks=$1
    while is_running; do
        [ $((ticks -= 1)) -ge 0 ] || { echo running && return; }
        sleep 0.1
    done
    code='' killed=''
    read -r code <"$dir/code"
    read -r killed <"$dir/killed"
    echo "ended code=$code killed=$killed"
}

# Prints a heading and $3 bytes of stream $1, from offset $2 or else from its end.
send_part() {
    file=$dir/$1 start=$2 length=$3 is_capped=0 is_tail=0
    total=$(($(wc -c <"$file")))
    size=$total
    [ $total -lt $((blocks * 512)) ] || is_capped=1
    if [ -z "$start" ] && [ $is_capped = 1 ] && [ -s "$file.tail" ]; then
        file=$file.tail is_tail=1
        size=$(($(wc -c <"$file")))
    fi
    [ -n "$start" ] || start=$((size > length ? size - length : 0))
    [ "$start" -le $size ] || start=$size
    [ $((start + length)) -le $size ] || length=$((size - start))
    echo "$total $start $length $is_capped $is_tail"
    [ "$length" = 0 ] || tail -c +$((start + 1)) "$file" | head -c "$length"
}
