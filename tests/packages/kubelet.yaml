apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Nothing calls the kubelet, and the guest has neither a firewall nor a name server.
enableServer: false
makeIPTablesUtilChains: false
resolvConf: ""
# Emulation is slow.
runtimeRequestTimeout: 10m
