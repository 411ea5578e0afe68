# shellcheck shell=bash
# What the checks of runtimes share. A target says "ready", and then answers each line on its stdin.
# shellcheck source=tests/packages/common.sh
source tests/packages/common.sh

install "$inputs/memsampler" /tmp/memsampler
# For each recording.
more_options=()
show_logs() { tail -n 200 /tmp/target.* | cut -c1-2000; }

start_target() {
    rm -f /tmp/target.* /tmp/request.msrec
    coproc target { exec "$@"; }
    # shellcheck disable=SC2154 # coproc sets it.
    pid=$target_PID
    read -r _ <&"${target[0]}" || fail "$1 did not start"
}

end_target() {
    expect "the target runs on" kill "$pid"
    wait "$pid" || true
}

# Records every allocation of one request.
record_request() {
    /tmp/memsampler --pid "$pid" --malloc probe --sample-interval 0 --no-contents "${more_options[@]}" \
        -o /tmp/request.msrec &>/tmp/target.log &
    local recorder=$!
    wait_until "memsampler has attached" grep -q '^attached\|^error' /tmp/target.log
    expect "memsampler has attached" grep '^attached' /tmp/target.log
    echo >&"${target[1]}"
    read -r _ <&"${target[0]}"
    kill -TERM $recorder
    wait $recorder || fail "memsampler failed"
    fold_metric malloc-live
}

fold_metric() {
    /tmp/memsampler report /tmp/request.msrec --metric "$1" --format folded >/tmp/target.folded
}

# Prints the bytes of the stacks that match a regular expression.
bytes_of() {
    { grep -- "$1" /tmp/target.folded || true; } | awk '{ sum += $NF } END { print sum + 0 }'
}

# Arguments: the bytes, and a regular expression for their stacks.
expect_bytes() {
    expect "$2 has $1 bytes, and not $(bytes_of "$2")" test "$(bytes_of "$2")" = "$1"
}

# Arguments: a regular expression for a line of the report, and memsampler's command with its options.
expect_line() {
    /tmp/memsampler "${@:2}" --pid "$pid" &>/tmp/target.report || fail "memsampler ${*:2} failed"
    expect "the report has $1" grep -- "$1" /tmp/target.report
}
