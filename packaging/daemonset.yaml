# One agent on each node. Its namespace must allow Pod Security's level "privileged", for hostPID and hostPath.
apiVersion: v1
kind: ConfigMap
metadata:
  name: memsampler-agent
data:
  agent.toml: |
    runtime = ["dotnet"]
    output_dir = "/var/lib/memsampler/recordings"
    output_size = "1GiB"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memsampler-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memsampler-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memsampler-agent
    spec:
      hostPID: true
      # On a disk that hangs, the agent's waits for its last windows add up to 105 s.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      containers:
        - name: agent
          # Build packaging/Dockerfile, push it to your own registry, and give its full name here.
          image: localhost/memsampler
          # The pod's own host name is not the node's.
          args: [agent, --config, /etc/memsampler/agent.toml, --label, "host=$(NODE)"]
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Also SYS_ADMIN, where kernel.perf_event_paranoid is above 2 or Linux is older than 6.13.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_OVERRIDE, CHECKPOINT_RESTORE]
            # A runtime's default profile can falsify memsampler's test of whether probes are safe under seccomp.
            seccompProfile:
              type: Unconfined
            # The default profile lets a container inspect only its like. This field needs Kubernetes 1.30.
            appArmorProfile:
              type: Unconfined
          # No CPU limit: a throttled agent could hold up a .NET target.
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: settings, mountPath: /etc/memsampler, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # Only its folders' names are read, for the labels pod and namespace.
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: state, mountPath: /var/lib/memsampler}
      volumes:
        - name: settings
          configMap: {name: memsampler-agent}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pods
          hostPath: {path: /var/log/pods, type: Directory}
        - name: state
          hostPath: {path: /var/lib/memsampler, type: DirectoryOrCreate}
