# shellcheck shell=sh disable=SC2024
# Runs sudo with the arguments after the first, which names the FIFO that gives the password. See sudo.sh.

fifo=$1
shift
[ -n "$SSHGATE_SUDO_RS" ] || exec sudo -A -k -p "$fifo" "$@"

# sudo-rs wraps its prompt, has no askpass before 0.2.11, and with -S may swallow the command's input. So the
# password goes to `sudo -v`, after which sudo-rs trusts the other children of this shell.
mkfifo "$fifo.in" "$fifo.out" || exit
sudo -S -p 'sshgate-prompt
' -v <"$fifo.in" >"$fifo.out" 2>&1 &
has_answered=
while read -r line; do
    [ "${line%sshgate-prompt}" != "$line" ] || continue
    if [ -n "$has_answered" ]; then
        # At the end of its input it would try empty passwords, and those count towards a lock-out.
        kill -s KILL $!
        mkdir "$fifo.rejected"
        exit 1
    fi
    cat "$fifo" >&4
    has_answered=yes
done 4>"$fifo.in" <"$fifo.out"
wait $!
sudo -n "$@"
# Not the last command, or it would take this shell's place and have another parent.
exit
