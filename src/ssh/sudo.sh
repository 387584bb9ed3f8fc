# shellcheck shell=sh disable=SC2154
# What a line with sudo in it needs. Reports go to descriptor 8, which the line cannot redirect.
#
# The password never touches a command line, a file or the command's input. sudo's askpass program is
# `cat` and its prompt is the random name of a FIFO, so the FIFO is only opened if sudo asks.
# The gateway sets `sudo_password_script` to the text of sudo-password.sh.

exec 8>&2
prompts=

# Takes the prompt, then sudo's arguments.
sudo_with_password() {
    sh -c "$sudo_password_script" sudo "$@"
}

# Waits for sudo to ask at one prompt, and only then gets the password from the gateway.
answer() {
    exec 7>"$1"
    rm "$1" && mkfifo "$1"
    # A background job has no gateway to ask by then, so it holds the password in memory.
    password=$held_password
    if [ -z "$password" ]; then
        until mkdir "$prompts/turn"; do sleep 0.05; done
        printf '%sprompt\n' "$mark" >&8
        IFS= read -r password <&9
        rmdir "$prompts/turn"
    fi
    printf '%s\n' "$password" >&7
    exec 7>&-
    # If sudo asks again the password was wrong, and it is not tried twice.
    exec 7>"$1"
    rm "$1" && mkdir "$1.rejected"
}

# Takes the numbers of the line's prompts.
offer_password() {
    prompts=$(mktemp -d /dev/shm/.sshgate-XXXXXXXXXX 2>/dev/null || mktemp -d /tmp/.sshgate-XXXXXXXXXX) || exit
    trap 'kill $answerers 2>/dev/null; rm -rf "$prompts"' EXIT
    trap exit TERM
    SUDO_ASKPASS=$(command -v cat) && export SUDO_ASKPASS
    case $(sudo -V 2>&1) in sudo-rs*) export SSHGATE_SUDO_RS=yes ;; *) unset SSHGATE_SUDO_RS ;; esac
    answerers=
    for number; do
        for prompt in "$prompts/$number" "$prompts/$number.check"; do
            mkfifo "$prompt" || exit
            answer "$prompt" >/dev/null 2>&1 &
            answerers="$answerers $!"
        done
    done
    exec 9<&-
}

# Sets `report` to $1, unless what sudo has `said` shows that no rule is at fault. The line's output then has its words.
explain_refusal() {
    case $said in
    *'not found'* | *'unknown user'* | *'invalid command'* | *'no new privileges'* | *setuid* | *'have a tty'*) ;;
    *'authentication is required'*) report=${prompts:+forgets-password} report=${report:-$1} ;;
    *) if is_installed; then report=$1; else printf 'sudo: %s: command not found\n' "$program" >&2; fi ;;
    esac
}

# sudo-rs refuses a missing `program` in the same words as a forbidden one.
is_installed() {
    case $(sudo -V 2>&1) in sudo-rs*) ;; *) return 0 ;; esac
    case $program in
    */*) [ -e "$program" ] || [ ! -x "${program%/*}/" ] ;;
    *) (PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin:/snap/bin && command -v -- "$program" >/dev/null) ;;
    esac
}

# sudo exits with 1 when it refuses, but so do commands, and they can print what sudo prints. So sudo
# itself is asked whether it allows the command.
sudo_failed() {
    status=$1 prompt=$2
    shift 2
    program=$4 report=
    if ! command -v sudo >/dev/null; then
        report=no-sudo
    elif [ "$status" != 1 ]; then
        :
    elif [ -e "$prompt.rejected" ]; then
        report=wrong-password
    elif [ -n "$prompts" ]; then
        said=$(LC_ALL=C && export LC_ALL && sudo_with_password "$prompt.check" -l "$@" 2>&1 >/dev/null </dev/null) ||
            explain_refusal refused
    elif ! said=$(LC_ALL=C sudo -n -k -l "$@" 2>&1 >/dev/null </dev/null); then
        # If sudo will not list its rules at all, that says nothing of this command.
        if sudo -n -k -l >/dev/null 2>&1 </dev/null; then explain_refusal refused; else report=may-need-password; fi
    else
        rules=$(LC_ALL=C sudo -n -k -ll 2>/dev/null </dev/null)
        [ "$(echo "$rules" | grep -c 'Commands:')" -le "$(echo "$rules" | grep -c '!authenticate')" ] || report=may-need-password
    fi
    [ -z "$report" ] || printf '%s%s\n' "$mark" "$report" >&8
    return "$status"
}
