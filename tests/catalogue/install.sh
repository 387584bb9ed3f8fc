#!/usr/bin/env bash
# Builds a Debian 12 with the packages of packages.txt in FOLDER/root, for trace.py. It takes root.
#
# It is a whole system rather than a layer over this machine, so that what is traced does not depend on what is
# installed here. Nothing is installed on the machine and no service is started.
set -euo pipefail

folder=$(realpath -m "${1:?usage: install.sh FOLDER}")
packages=$(sed 's/#.*//' "$(dirname "$0")/packages.txt" | xargs -n 1 | sort -u)
[ "$packages" != "$(cat "$folder/installed" 2>/dev/null)" ] || exit 0

mkdir -p "$folder"
rm -rf --one-file-system "${folder:?}"/{installed,root,tools}
# It will hold set-user-ID programs that get no updates.
chmod 700 "$folder"
mkdir "$folder/tools"
cd "$folder/tools"

echo "Installing the catalogue's programs in $folder" >&2
exec 3>&2 >"$folder/log" 2>&1
trap '[ $? = 0 ] || tail -n 40 "$folder/log" >&3' EXIT

mkdir -p lists/partial
apt=(apt-get -qq -o "Dir::State::lists=$PWD/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
apt+=(-o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" download mmdebstrap debian-archive-keyring
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
# The machine's own way to the archive, such as a proxy.
apt-config dump | grep -iE '^Acquire::(https?::|Check-|Retries)' >apt.conf || true

UNPACKED=$(sed -n 's/^+//p' <<<"$packages")
export UNPACKED
# shellcheck disable=SC2016
unpack='for name in $UNPACKED; do
    APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download "$name" &&
        dpkg-deb --fsys-tarfile "$name"_*.deb | tar -x --keep-directory-symlink -C "$1" || exit
done'
PATH=$PWD/usr/bin:$PATH unshare --mount --pid --uts --ipc --mount-proc --kill-child mmdebstrap \
    --mode=root --variant=apt --components=main,contrib --include="$(grep -v '^+' <<<"$packages" | paste -sd,)" \
    --keyring="$PWD/usr/share/keyrings/debian-archive-keyring.gpg" --aptopt="$PWD/apt.conf" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*/*' \
    --customize-hook="$unpack" --skip=cleanup/apt/lists \
    bookworm "$folder/root"

cd "$folder"
rm -rf tools root/etc/apt/apt.conf.d/99mmdebstrap
echo "$packages" >installed
