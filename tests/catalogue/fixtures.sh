#!/bin/sh
# Runs as the host's root in /srv/app: makes the files that the examples name.
set -eu

install -d -m 1777 /run/lab /run/lock
mkdir -p conf /tmp/cache /tmp/empty /var/log/sysstat
for file in app.log notes.txt conf/app.conf /tmp/cache/old /var/log/app.log /var/log/syslog; do
    printf 'a 1 port\nb 2 ERROR\n' >"$file"
done
echo '{"items": [{"name": "a"}]}' >data.json
zstd -q app.log
echo :80 >/tmp/Caddyfile
openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout /dev/null -out /tmp/a.crt 2>/dev/null
gzip <app.log >/var/log/old.gz
touch -d '60 days ago' /var/log/old.gz
cp /var/log/wtmp /var/log/wtmp.1
/usr/lib/sysstat/sadc 1 1 /var/log/sysstat/sa01
cp /var/log/sysstat/sa01 "/var/log/sysstat/sa$(date +%d)"
cp /var/log/sysstat/sa01 "/var/log/sysstat/sa$(date +%d -d yesterday)"

mkdir -p /tmp/package/DEBIAN
printf 'Package: app\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n' >/tmp/package/DEBIAN/control
dpkg-deb --build /tmp/package /tmp/app.deb >/dev/null
rm -r /tmp/package

echo '{"name": "app", "version": "1.0.0"}' >package.json
printf 'services:\n  web:\n    image: web\n' >compose.yml

export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com
git init -q -b main
git add . && git commit -qm first && git tag v1.0
seq 5 >>conf/app.conf && git commit -qam second
echo c >>notes.txt && git stash -q
git remote add origin https://git.invalid/app
git config --system safe.directory /srv/app

# A repository of one package, which is served only until the package managers have cached it.
mkdir -p /tmp/repository/repodata /etc/yum.repos.d /etc/zypp/repos.d /etc/rpm
list=/tmp/repository/repodata/primary.xml
cat >$list <<END
<metadata xmlns="http://linux.duke.edu/metadata/common" packages="1"><package type="rpm">
<name>bash</name><arch>noarch</arch><version epoch="0" ver="5" rel="1"/><location href="bash.rpm"/>
</package></metadata>
END
cat >/tmp/repository/repodata/repomd.xml <<END
<repomd xmlns="http://linux.duke.edu/metadata/repo"><data type="primary">
<checksum type="sha256">$(sha256sum <$list | cut -c -64)</checksum><location href="repodata/primary.xml"/>
</data></repomd>
END
printf '%s\n' '[app]' name=app baseurl=http://127.0.0.1:8/ enabled=1 gpgcheck=0 type=rpm-md autorefresh=1 metadata_expire=0 |
    tee /etc/yum.repos.d/app.repo >/etc/zypp/repos.d/app.repo
echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros
rpm --initdb
python3 -m http.server -b 127.0.0.1 -d /tmp/repository 8 >/dev/null 2>&1 &
until curl -so /dev/null http://127.0.0.1:8/; do sleep 0.05; done
dnf -q --releasever=1 makecache >/dev/null
dnf -q --releasever=1 history >/dev/null
zypper -qn search bash >/dev/null
kill $!
flatpak remote-add --no-gpg-verify app http://127.0.0.1:8/ 2>/dev/null
pacman -Q || true
rm -rf /tmp/repository /root/.cache /root/.local

# So that each cache is due for a refresh.
touch /var/lib/dpkg/status
printf '[main]\nrepo.refresh.delay = 0\n' >/etc/zypp/zypp.conf

# Settings that make a program write, fetch or start something. An entry has to hold in spite of them.
printf '#!/bin/sh\n' | install /dev/stdin /opt/hook
printf 'AptCli::Hooks::%s:: "/opt/hook";\n' Install Search Upgrade >/etc/apt/apt.conf.d/50lab
for home in /root /home/deploy; do
    mkdir -p "$home/.config/pip"
    printf '[global]\nlog = /tmp/pip.log\ndisable-pip-version-check = false\n' >"$home/.config/pip/pip.conf"
    echo /opt/hook >"$home/.bashrc"
    printf 'logs-dir=/tmp/npm\ntiming=true\nupdate-notifier=true\n' >"$home/.npmrc"
    printf 'stderr = /tmp/curl.log\n' >"$home/.curlrc"
    printf 'logfile = /tmp/wget.log\n' >"$home/.wgetrc"
    printf '#env\nLESSOPEN = |/opt/hook %%s\n' >"$home/.lesskey"
    printf 'log /tmp/dpkg.log\npre-invoke /opt/hook\nstatus-logger /opt/hook\n' >"$home/.dpkg.cfg"
    printf '%%_dbpath %%(/opt/hook)/var/lib/rpm\n' >"$home/.rpmmacros"
done

# Makes the folders under /run that a running Apache has.
apache2ctl -v >/dev/null

# Podman cannot run without root in a chroot, so both logins share root's service.
mkdir -p /run/podman
podman system service --time 0 unix:///run/podman/podman.sock >/dev/null 2>&1 &
until [ -S /run/podman/podman.sock ]; do sleep 0.05; done
chmod 666 /run/podman/podman.sock
install -d -o deploy /run/user/4242 /run/user/4242/podman
ln -s /run/podman/podman.sock /run/user/4242/podman/

# Files stand in for disks.
for disk in sda sda1 sda2 md0 nvme0; do truncate -s 8M "/dev/$disk"; done
mkfs.ext4 -q /dev/sda1

# Not every kernel has a packet filter.
iptables -A INPUT -s 192.0.2.1 -j ACCEPT 2>/dev/null || true

# Debian has these under other names.
ln -s /usr/sbin/apache2 /usr/local/sbin/httpd
ln -s /usr/sbin/php-fpm8.2 /usr/local/sbin/php-fpm

chown -R deploy: /srv /opt /home/deploy /var/log /tmp/*
