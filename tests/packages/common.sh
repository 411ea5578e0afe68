# shellcheck shell=bash disable=SC2034 # The checks use the variables.
# What the checks share. `cargo xtask dist --vm` runs each at the top of the checkout, in a guest that has booted systemd.
set -euo pipefail

[[ -v MEMSAMPLER_TEST_VM ]] || { echo "this changes the system, so it is only for \`cargo xtask dist --vm\`" && exit 1; }

# The archives, and the programs that were built for the checks.
inputs=target/dist/trial
# The memory limit of each process that leaks.
limit=$((32 << 20))

# Each check says what to show when it fails.
show_logs() { :; }

fail() {
    echo "FAILED: $*" >&2
    show_logs >&2
    exit 1
}

passed() {
    echo "ok  $* ($SECONDS s)"
}

# Arguments: what is expected, and the command that says so.
expect() {
    "${@:2}" >/dev/null || fail "expected that $1"
}

expect_not() {
    ! "${@:2}" &>/dev/null || fail "did not expect that $1"
}

wait_until() {
    local deadline=$((SECONDS + 600))
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || fail "still waiting until $1"
        sleep 3
    done
}

# Starts the leaking program as another user's service of this name, and prints its pid.
start_leak() {
    install -Dt /usr/local/bin "$inputs/leak"
    systemd-run --quiet --unit "$1" --uid nobody --property MemoryMax=$limit --service-type exec /usr/local/bin/leak
    systemctl show --value --property MainPID "$1"
}

# Arguments: memsampler, a recording of the leak up to its OOM kill, and a jq condition on the report.
expect_the_leak() {
    local report bytes
    bytes=$("$1" report "$2" --metric malloc-live --format folded | awk '/;lose_a_block[; ]/ { sum += $NF } END { print sum + 0 }')
    # Nearly all that is charged to the cgroup is the leak.
    expect "lose_a_block holds about $limit bytes, and not $bytes" test "$bytes" -gt $((limit * 9 / 10)) -a "$bytes" -lt $((limit * 11 / 10))
    report=$("$1" report "$2" --format json)
    expect "$3 holds in $(jq -c '{process, cgroup: .ledger.cgroup}' <<<"$report")" \
        jq --exit-status ".ledger.cgroup.limit == $limit and $3" <<<"$report"
}

# Arguments: a service's name, the file to record it to, and the command that runs memsampler, up to its options.
record_until_killed() {
    local pid recorder status=0
    pid=$(start_leak "$1")
    "${@:3}" --pid "$pid" --malloc probe --sample-interval 0 -o - >"$2" 2>"$2.log" &
    recorder=$!
    wait_until "memsampler has attached" grep -q '^attached\|^error' "$2.log"
    kill -USR1 "$pid"
    wait "$recorder" || status=$?
    expect "the status tells of an OOM kill, and is not $status: $(<"$2.log")" test "$status" = 5
}
