# shellcheck shell=sh disable=SC3045
# Keeps a stage that only reads out of production's way. The gateway sets `memory_limit`, in KiB or empty.

# It limits data and not address space, of which Go and Java reserve far more than they use.
limit_memory() {
    if [ -z "$memory_limit" ] && read -r _ memory _ </proc/meminfo; then
        memory_limit=$((memory / 4))
    fi
    [ -z "$memory_limit" ] || ulimit -d "$memory_limit"
    echo 1000 >/proc/self/oom_score_adj
} 2>/dev/null

# Becomes the program. A missing one is left to the shell, which says so more plainly than nice.
limited() {
    limit_memory
    if command -v nice >/dev/null && command -v "$1" >/dev/null; then
        exec nice -n 10 "$@"
    fi
    exec "$@"
}
