# shellcheck shell=bash
# Makes the guest a node of the control plane that runs outside it, which already has the DaemonSet and pods.yaml.
# shellcheck source=tests/packages/common.sh
source tests/packages/common.sh

agent_log() { cat /var/log/pods/default_memsampler-agent-*/agent/*.log; }
agent_said() { [[ $(agent_log | grep -c "$2") -ge $1 ]]; }
show_logs() {
    journalctl --no-pager --output cat --lines 60 --unit kubelet --unit containerd | cut -c1-400
    agent_log
}

/run/busybox ip address add 10.0.2.15/24 dev eth0
/run/busybox ip link set eth0 up
install -D tests/packages/containerd.toml /etc/containerd/config.toml
# containerd takes the first file by name, and Podman has one there too.
install -D tests/packages/network.conflist /etc/cni/net.d/10-pods.conflist
install -Dt /usr/local/bin "$inputs/kubelet"
systemctl start containerd

# Arguments: the image's name, and those of `podman build`.
add_image() {
    podman build --quiet --tag "localhost/$1:trial" "${@:2}" >/dev/null
    podman save --quiet "localhost/$1:trial" | ctr --namespace k8s.io images import - >/dev/null
}
add_image memsampler --file packaging/Dockerfile target/dist
add_image leak --file tests/packages/leak.Dockerfile "$inputs"
add_image sandbox --file tests/packages/leak.Dockerfile --target sandbox "$inputs"
passed "containerd has the images"

systemd-run --quiet --unit kubelet /usr/local/bin/kubelet --hostname-override node-1 --node-ip 10.0.2.15 \
    --config "$PWD/tests/packages/kubelet.yaml" --kubeconfig "$PWD/$inputs/kubeconfig"
wait_until "the agent follows both pods" agent_said 2 ' following '
passed "the DaemonSet's agent runs"

# Arguments: a pod of pods.yaml, and a regular expression for the cgroup of its container.
kill_and_check() {
    local id pid kept
    id=$(basename /var/log/containers/"$1"_shop_leak-*.log .log)
    id=${id##*-}
    pid=$(ctr --namespace k8s.io tasks list | awk -v id="$id" '$1 == id { print $2 }')
    kill -USR1 "$pid"
    wait_until "the agent keeps the OOM kill of $1" agent_said 1 "kept .*-$pid.oom.msrec"
    kept=(/var/lib/memsampler/recordings/*-"$pid".oom.msrec)
    expect_the_leak target/dist/memsampler "${kept[0]}" "(.recording.labels | .host == \"node-1\" and .namespace == \"shop\" \
        and .pod == \"$1\" and .container == \"$id\" and (.cgroup | test(\"$2\")))"
    passed "it keeps the OOM kill of the pod $1, with its labels"
}
kill_and_check in-scope '^/kubepods.slice/.*/cri-containerd-.*scope$'
kill_and_check with-colons '^/system.slice/.*slice:cri-containerd:'

has_reported_both() {
    [[ $(curl --silent --config "$inputs/curlrc" | jq '[.items[].status | select(.phase == "Failed")] | length') == 2 ]]
}
wait_until "the kubelet has reported both ends" has_reported_both
