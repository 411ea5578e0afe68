# Two pods that leak until they are OOM-killed. containerd.toml has the handler of the second.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: cgroupfs}
handler: cgroupfs
---
apiVersion: v1
kind: Pod
metadata: {name: in-scope, namespace: shop}
spec:
  restartPolicy: Never
  # So the agent cannot take the pod's name from HOSTNAME.
  hostname: other
  containers:
    - name: leak
      image: localhost/leak:trial
      resources: {limits: {memory: 32Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: with-colons, namespace: shop}
spec:
  restartPolicy: Never
  runtimeClassName: cgroupfs
  containers:
    - name: leak
      image: localhost/leak:trial
      resources: {limits: {memory: 32Mi}}
