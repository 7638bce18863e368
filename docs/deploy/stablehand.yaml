# Stablehand itself. Apply runners.yaml first, and name the image that you built below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stablehand
  namespace: stablehand
data:
  config.toml: |
    state_dir = "/var/lib/stablehand/state"
    listen = "0.0.0.0:8470"
    webhook_listen = "0.0.0.0:8471"
    log_format = "json"

    [hosts.cluster]
    backend = "kubernetes"
    ceiling = 20

    [pools.default]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stablehand
  namespace: stablehand
spec:
  accessModes: [ReadWriteOnce] # block storage: SQLite is not safe on NFS
  resources:
    requests:
      storage: 5Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stablehand
  namespace: stablehand
spec:
  replicas: 1
  strategy:
    type: Recreate # two daemons cannot share the database
  selector:
    matchLabels:
      app.kubernetes.io/name: stablehand
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stablehand
    spec:
      serviceAccountName: stablehand
      enableServiceLinks: false # STABLEHAND_PORT and the like would be read as settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # or each start would open the key to the group
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stablehand
          image: registry.example.com/stablehand:0.2.0
          ports:
            - { name: web, containerPort: 8470 }
            - { name: webhook, containerPort: 8471 }
          startupProbe:
            httpGet: { path: /healthz, port: web }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe: # not /healthz: deliveries are worth storing while a loop is stalled
            tcpSocket: { port: web }
          livenessProbe:
            httpGet: { path: /healthz, port: web }
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: state, mountPath: /var/lib/stablehand }
            - { name: config, mountPath: /etc/stablehand, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: state
          persistentVolumeClaim: { claimName: stablehand }
        - name: config
          configMap: { name: stablehand }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: stablehand
  namespace: stablehand
spec:
  selector:
    app.kubernetes.io/name: stablehand
  ports:
    - { name: web, port: 8470, targetPort: web }
    - { name: webhook, port: 8471, targetPort: webhook }
