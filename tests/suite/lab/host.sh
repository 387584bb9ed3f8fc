#!/bin/sh
# Runs in fresh mount and PID namespaces: makes the folder $1 into a host, then becomes its sshd.
set -eu
root=$1 shell=$2

mount -t overlay lab -o "lowerdir=/etc,upperdir=$root/etc,workdir=$root/overlay" /etc
mount -t tmpfs lab /run
mount -t tmpfs lab /dev/shm
mkdir /run/sshd
# /tmp goes last, because $root lies in it.
for folder in home root srv var/log tmp; do
    mount --bind "$root/$folder" "/$folder"
done

echo "deploy:x:4242:4242::/home/deploy:$shell" >>/etc/passwd
echo 'deploy:x:4242:' >>/etc/group
echo "deploy:$3:19000::::::" >>/etc/shadow
echo "127.0.0.1 $(uname -n)" >>/etc/hosts
exec /usr/sbin/sshd -D -f /etc/lab/sshd_config -E /root/sshd.log
