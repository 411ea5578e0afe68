# shellcheck shell=bash
# What the scripts share. It changes to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin
# shellcheck disable=SC2034 # The scripts use it.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/memsampler

fail() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
