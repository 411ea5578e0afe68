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
        # The processor that the image was built for.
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
            # Only a privileged container stays in the host's cgroup namespace, and no other field asks for that. From a
            # namespace of its own, the agent would find neither the other pods' cgroups nor their limits.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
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
