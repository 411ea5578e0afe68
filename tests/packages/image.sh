# shellcheck shell=bash
# The manual's two lines for Docker, as they stand there, with Podman in its place.
# shellcheck source=tests/packages/common.sh
source tests/packages/common.sh

# The guest has no terminal to give, and no firewall for a container's network.
docker() {
    if [[ $1 == run ]]; then
        set -- run --network none "${@:2}"
    fi
    podman "$@"
}

manual=$(sed -z 's/\\\n//g' docs/guide/install.md)
eval "$(grep '^docker build ' <<<"$manual")" >/dev/null
passed "the image builds"

run_line=$(grep '^docker run ' <<<"$manual")
run_line=${run_line/ -it / }
eval "in_container() { ${run_line% --pid 1234} \"\$@\"; }"
record_until_killed beside-image /tmp/image.msrec in_container
expect_the_leak target/dist/memsampler /tmp/image.msrec '.ledger.cgroup.path == "/system.slice/beside-image.service"'
passed "the image records a process of the host"
