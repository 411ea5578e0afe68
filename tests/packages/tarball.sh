# shellcheck shell=bash
# The tarball's binary finds a leak.
# shellcheck source=tests/packages/common.sh
source tests/packages/common.sh

mkdir -p /opt/tarball
tar -xf "$inputs/memsampler.tar.gz" -C /opt/tarball --strip-components=1 --no-overwrite-dir
record_until_killed from-tarball /tmp/tarball.msrec /opt/tarball/bin/memsampler
expect_the_leak /opt/tarball/bin/memsampler /tmp/tarball.msrec '.ledger.cgroup.path == "/system.slice/from-tarball.service"'
passed "the tarball"
