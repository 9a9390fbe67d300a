apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leveret
  labels:
    app.kubernetes.io/name: leveret
spec:
  serviceName: leveret-nodes
  replicas: 3
  # No pod is ready before its peers run, so none may wait for another. Updates still go one at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: leveret
  template:
    metadata:
      labels:
        app.kubernetes.io/name: leveret
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "15692"
    spec:
      automountServiceAccountToken: false
      # They would add variables that start with LEVERET_.
      enableServiceLinks: false
      # Covers the waits in preStop, and the hand-over that follows SIGTERM.
      terminationGracePeriodSeconds: 360
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: leveret
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: leveret
      containers:
        - name: leveret
          image: leveret
          env:
            - name: LEVERET_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: DOMAIN
              value: leveret-nodes.$(NAMESPACE).svc
            - name: LEVERET_ADVERTISE
              value: $(LEVERET_NODE_NAME).$(DOMAIN):25672
            # The first members. Further replicas join through them, so this list stays as it is.
            - name: LEVERET_PEERS
              value: leveret-0.$(DOMAIN):25672,leveret-1.$(DOMAIN):25672,leveret-2.$(DOMAIN):25672
            - name: LEVERET_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: leveret
                  key: cluster-secret
            - name: LEVERET_DEFAULT_USER
              value: admin
            - name: LEVERET_DEFAULT_PASS
              valueFrom:
                secretKeyRef:
                  name: leveret
                  key: admin-password
            # The volume's top folder belongs to root, and the node keeps its own folder private.
            - name: LEVERET_DATA_DIR
              value: /var/lib/leveret/data
            - name: LEVERET_DISK_FREE_LIMIT
              value: 2GB
            - name: LEVERET_PROMETHEUS_LISTEN
              value: 0.0.0.0:15692
          ports:
            - name: amqp
              containerPort: 5672
            - name: management
              containerPort: 15672
            - name: prometheus
              containerPort: 15692
            - name: cluster
              containerPort: 25672
          # These two ask for the process alone: a restart cannot help a node that lacks a majority.
          startupProbe:
            exec:
              command: [leveret, ctl, ping, --quiet, --timeout, "4"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            exec:
              command: [leveret, ctl, ping, --quiet, --timeout, "9"]
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /api/health/checks/ready-to-serve-clients
              port: management
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          lifecycle:
            preStop:
              exec:
                # The pod before this one may be ready while its mirrors still fill.
                command:
                  - sh
                  - -c
                  - |
                    leveret ctl check_running --quiet --timeout 10 || exit 0
                    leveret ctl await_online_quorum_plus_one --timeout 240
                    leveret ctl drain --timeout 60
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            # Publishers are blocked at 40% of this.
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/leveret
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
