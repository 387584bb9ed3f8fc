# shellcheck shell=sh
# Prints four fields on a file that an approval is to cover: its kind, its size, its hash and its first $2 bytes.
# One of more than $3 bytes gets no hash.

describe_input() {
    if [ ! -f "$1" ]; then
        printf 'other\000\000\000\000'
        return
    fi
    size=$(wc -c <"$1")
    printf 'file\000%s\000' "$size"
    if [ $((size)) -gt "$3" ]; then
        printf '\000\000'
        return
    fi
    printf '%s\000' "$({ sha256sum || sha256 || shasum -a 256 || openssl dgst -sha256 -r; } <"$1")"
    # A NUL would end the field. In its place goes a byte that no text holds either.
    [ "$2" = 0 ] || head -c "$2" <"$1" | LC_ALL=C tr '\000' '\377'
    printf '\000'
} 2>/dev/null
