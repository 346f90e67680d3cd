# All that mimoagent needs in the namespace of its sandboxes:
#   kubectl apply --namespace NAMESPACE -f deploy/kubernetes-rbac.yaml
# Run it in a pod with `serviceAccountName: mimoagent`, or add your own user to the binding's subjects.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mimoagent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mimoagent
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # A WebSocket starts as a GET, and newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Only for `block_network`, and for tasks that forbid the network.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mimoagent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mimoagent
subjects:
  - kind: ServiceAccount
    name: mimoagent
