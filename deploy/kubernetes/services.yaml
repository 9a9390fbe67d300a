# Gives each pod a name, at which its peers find it.
apiVersion: v1
kind: Service
metadata:
  name: leveret-nodes
  labels:
    app.kubernetes.io/name: leveret
spec:
  clusterIP: None
  # A node becomes ready only once it has reached its peers.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: leveret
  ports:
    - name: cluster
      port: 25672
    - name: prometheus
      port: 15692
---
# For clients. It leads to ready nodes only.
apiVersion: v1
kind: Service
metadata:
  name: leveret
  labels:
    app.kubernetes.io/name: leveret
spec:
  selector:
    app.kubernetes.io/name: leveret
  ports:
    - name: amqp
      port: 5672
    - name: management
      port: 15672
