# shellcheck shell=sh
# Refuses to print a tar archive, whose members were not judged. Its name may not tell, but bytes 258 to 262 do.
unset GZIP PIGZ BZIP BZIP2 XZ_OPT XZ_DEFAULTS LESSOPEN
pass() {
    start=
    for byte in $(dd bs=1 count=262 2>/dev/null | od -An -v -to1); do start="$start\\$byte"; done
    case ${#start}$start in
    1048*'\165\163\164\141\162')
        echo 'sshgate: this is a tar archive, which may hold denied files; list it with tar -tf' >&2
        return 126
        ;;
    esac
    # shellcheck disable=SC2059
    printf "$start" && exec cat
}
exec 4>&1
status=$({ { "$@" 3>&- 4>&-; echo $? >&3; } | pass >&4; } 3>&1) || exit
exit "$status"
