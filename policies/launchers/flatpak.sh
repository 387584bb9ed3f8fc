# shellcheck shell=sh
# Every command would make a cache, and an installation for a user who has none.
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
trap 'exit 143' HUP INT TERM
[ -d "${FLATPAK_USER_DIR:-${XDG_DATA_HOME:-$HOME/.local/share}/flatpak}/repo" ] || export FLATPAK_USER_DIR="$folder/user"
XDG_CACHE_HOME=$folder "$@"
