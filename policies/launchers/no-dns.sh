# shellcheck shell=sh
# The C library asks no name server, so an address that is not in /etc/hosts is shown as a number.
export RES_OPTIONS=attempts:0
exec "$@"
