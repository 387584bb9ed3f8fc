#!/bin/sh
# Runs in a fresh mount namespace: makes $2/root a throwaway copy of the Debian system $1, ready for host.sh.
set -eu
cd "$2"
mkdir root upper work
mount -t overlay lab -o "lowerdir=$1,upperdir=$2/upper,workdir=$2/work" root
ssh-keygen -q -C '' -t ed25519 -N '' -f id
cd root

# None of the machine's disks or other devices.
mount -t tmpfs -o mode=755 lab dev
mkdir dev/shm
for device in null zero full random urandom tty; do
    touch "dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount -t sysfs -o ro lab sys

mkdir lab
mount -t tmpfs -o mode=755 lab lab
mkdir -p lab/etc/lab lab/overlay lab/home/deploy lab/root lab/srv/app lab/var lab/tmp
cp -a var/log lab/var/
# A link out of the roots, for which the gateway refuses the whole tree.
rm -f lab/var/log/README
chmod 1777 lab/tmp
ssh-keygen -q -C '' -t ed25519 -N '' -f lab/etc/lab/host
cp ../id.pub lab/etc/lab/authorized

hostname lab
printf '127.0.0.1 localhost\n::1 localhost\n' >etc/hosts
rm -f etc/resolv.conf
echo 'nameserver 127.0.0.1' >etc/resolv.conf
