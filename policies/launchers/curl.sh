# shellcheck shell=sh
# No .curlrc, which can name files to write. The flag only works in first place.
program=$1
shift
exec "$program" -q "$@"
