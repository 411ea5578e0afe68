#!/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# The guest's first process. /settings gives it $checkout and $boots_systemd, and the command as its arguments.
/busybox mkdir /bin /new
/busybox --install -s /bin
export PATH=/bin
# A reboot ends the emulator, and needs no driver.
trap 'reboot -f' EXIT
set -e
. /settings

# Which of them needs which differs from kernel to kernel.
for _ in 1 2 3; do
    for module in /modules/*; do insmod "$module" 2>/dev/null && rm "$module"; done
done
share() { mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 "$@"; }
if $boots_systemd; then
    mount -t devtmpfs devtmpfs /dev
    mount -t ext4 /dev/vda /new
else
    share root /new
fi
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs devtmpfs /new/dev
mkdir /new/dev/pts /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
mount -t devpts devpts /new/dev/pts
mount -t tmpfs tmpfs /new/dev/shm
mount -t tmpfs tmpfs /new/run
$boots_systemd || mount -t ext4 /new/dev/vda /new/tmp
chmod 1777 /new/tmp
mkdir -p "/new$checkout" /new/tmp/target /new/tmp/home
share checkout "/new$checkout"
mount --bind /new/tmp/target "/new$checkout/target/tmp"
ip link set lo up

echo +memory >/new/sys/fs/cgroup/cgroup.subtree_control
echo always >/new/sys/kernel/mm/transparent_hugepage/enabled
echo 262144 >/new/proc/sys/vm/max_map_count
echo "Linux $(uname -r) on $(uname -m)"

cat >/new/run/test <<'END'
"$@"
status=$?
echo
/run/busybox dmesg -r -s 4194304 | sed -n 's/^<[0-4]>/guest log &/p'
echo "guest taint $(cat /proc/sys/kernel/tainted)"
echo "guest status $status"
END

cp /busybox /settings /new/run
cat >/new/run/start <<'END'
. /run/settings
export HOME=/tmp/home MEMSAMPLER_TEST_VM=1 RUST_BACKTRACE=0
cd "$checkout" && /run/busybox env PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin sh /run/test "$@" </dev/null 2>&1 | cat
END

# A chroot would not do: in one, no process can change how mounts propagate, or make a user namespace.
$boots_systemd || exec switch_root /new /run/busybox sh /run/start

# What the packages' own scripts would have done.
cp /new/usr/share/base-passwd/passwd.master /new/etc/passwd
cp /new/usr/share/base-passwd/group.master /new/etc/group
touch /new/etc/machine-id /new/etc/hosts /new/etc/resolv.conf /new/var/lib/dpkg/status
ln -s mawk /new/usr/bin/awk
rm -rf /new/var/run
ln -s /run /new/var/run
cat >/new/etc/systemd/system/test.service <<'END'
[Unit]
Wants=dbus.service
[Service]
Type=oneshot
ExecStart=/run/busybox sh /run/start
ExecStopPost=/run/busybox reboot -f
StandardOutput=tty
END
# Emulation on a busy machine can miss any of systemd's time limits.
printf '[Manager]\nDefaultTimeoutStartSec=infinity\n' >/new/etc/systemd/system.conf
exec switch_root /new /lib/systemd/systemd --unit=test.service --show-status=no --service-watchdogs=no
