# shellcheck shell=bash
# The life of the .deb and its unit, from the installation to the purge.
# shellcheck source=tests/packages/common.sh
source tests/packages/common.sh

unit=memsampler-agent
settings=/etc/memsampler/agent.toml

show_logs() { journalctl --no-pager --output cat --unit $unit; }
agent_said() { grep -q "$1" <(show_logs); }
property() { systemctl show --value --property "$1" $unit; }
has_sys_admin() { [[ $(property CapabilityBoundingSet) == *cap_sys_admin* ]]; }

dpkg --install "$inputs/memsampler.deb" >/dev/null
expect_not "the installation enables the unit" systemctl is-enabled $unit
expect_not "the installation starts the unit" systemctl is-active $unit
passed "the .deb installs"

expect "the kernel restricts perf events as Debian does" grep -qx 3 /proc/sys/kernel/perf_event_paranoid
systemctl enable --quiet --now $unit
wait_until "the agent runs" agent_said '^attached'
first_pid=$(property MainPID)
echo 'no setting' >$settings
expect_not "a bad file is reloaded" systemctl reload $unit
cp tests/packages/agent.toml $settings
systemctl reload $unit
expect "the same agent runs" test "$(property MainPID)" = "$first_pid"
passed "the unit starts and reloads"

pid=$(start_leak shop)
wait_until "the agent follows the service" agent_said "^following .*\b$pid\b"
kill -USR1 "$pid"
wait_until "the agent keeps the OOM kill" agent_said '^kept '
kept=(/var/lib/memsampler/recordings/*-"$pid".oom.msrec)
expect_the_leak memsampler "${kept[0]}" '.recording.labels.systemd_unit == "shop.service"'
passed "the unit's agent keeps a service's OOM kill"

install -Dm644 -t /etc/systemd/system/$unit.service.d /usr/share/doc/memsampler/packaging/no-sys-admin.conf
expect "the unit grants CAP_SYS_ADMIN" has_sys_admin
systemctl daemon-reload
expect_not "the drop-in leaves CAP_SYS_ADMIN" has_sys_admin
rm -r /etc/systemd/system/$unit.service.d

dpkg --install "$inputs/memsampler.deb" >/dev/null
expect "an upgrade leaves the agent running" systemctl is-active $unit
expect "an upgrade restarts the agent" test "$(property MainPID)" != "$first_pid"
expect "an upgrade keeps the settings" cmp tests/packages/agent.toml $settings
passed "an upgrade restarts it"

dpkg --remove memsampler >/dev/null
expect_not "the agent outlives its package" systemctl is-active $unit
expect_not "the unit stays enabled" test -L /etc/systemd/system/multi-user.target.wants/$unit.service
expect "a removal keeps the settings" test -f $settings
dpkg --purge memsampler >/dev/null
expect_not "a purge keeps the settings" test -f $settings
expect "a purge keeps the recordings" test -f "${kept[0]}"
passed "a removal stops it, and a purge leaves the recordings"
