# shellcheck shell=sh
# On its own, podman sets up and rewrites its storage for every command. As a client of its service it does not.
program=$1
shift
socket=${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/podman/podman.sock
[ "$(id -u)" != 0 ] || socket=/run/podman/podman.sock
if [ ! -S "$socket" ]; then
    # A storage that is in use gets no more than podman's own locks and notes.
    storage=${XDG_DATA_HOME:-$HOME/.local/share}/containers/storage
    [ "$(id -u)" != 0 ] || storage=/var/lib/containers/storage
    [ ! -d "$storage" ] || exec "$program" "$@"
    echo "sshgate: podman would set up its storage, since there is none in $storage; enable podman.socket" >&2
    exit 126
fi
export XDG_RUNTIME_DIR="${socket%/podman/*}"
exec "$program" --remote --url "unix://$socket" "$@"
