apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leveret
  labels:
    app.kubernetes.io/name: leveret
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: leveret
