# shellcheck shell=sh disable=SC2154
# Becomes an SFTP server, under sudo if `user` is set. The gateway sets `mark`, `user` and `has_password`, and loads sudo.sh.

for server in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec /usr/lib; do
    server=$server/sftp-server
    [ ! -x "$server" ] || break
done
[ -x "$server" ] || exit
if [ -z "$user" ]; then
    echo "${mark}ready"
    exec "$server"
fi
# With no input the server ends at once, which shows whether sudo wants a password.
if sudo -n -k -u "$user" -- "$server" </dev/null >/dev/null 2>&1; then
    echo "${mark}ready"
    exec sudo -n -k -u "$user" -- "$server"
elif [ -n "$has_password" ]; then
    exec 9<&0
    offer_password 1
    # Once the server has the channel, nothing more can be reported.
    if sudo_with_password "$prompts/1.check" -u "$user" -- "$server" </dev/null >/dev/null 2>&1; then
        echo "${mark}will-prompt"
        sudo_with_password "$prompts/1" -u "$user" -- "$server"
    elif [ -e "$prompts/1.check.rejected" ]; then
        echo "${mark}wrong-password"
    fi
fi
exit
