# The namespace of the runners' Pods, and all that Stablehand may do in the cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: stablehand-runners
  labels:
    # A Pod template with a privileged Docker sidecar needs `privileged` here.
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: v1
kind: Namespace
metadata:
  name: stablehand
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stablehand
  namespace: stablehand
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stablehand
  namespace: stablehand-runners
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, delete]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stablehand
  namespace: stablehand-runners
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stablehand
subjects:
  - kind: ServiceAccount
    name: stablehand
    namespace: stablehand
