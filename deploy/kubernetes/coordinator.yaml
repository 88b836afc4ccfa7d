apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rankwatch-state
spec:
  # Block storage: the history is SQLite, which needs sound file locks.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 25Gi}
---
# Not called "rankwatch": that would set RANKWATCH_PORT in the namespace's other pods.
apiVersion: v1
kind: Service
metadata:
  name: rankwatch-serve
  labels: {app.kubernetes.io/name: rankwatch}
spec:
  selector: {app.kubernetes.io/name: rankwatch, app.kubernetes.io/component: coordinator}
  ports:
    - {name: jobs, port: 7470, targetPort: jobs}
    - {name: http, port: 7471, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rankwatch-serve
  labels: {app.kubernetes.io/name: rankwatch}
spec:
  # One coordinator owns the state. While it restarts, the jobs' agents keep their events.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: rankwatch, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rankwatch, app.kubernetes.io/component: coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        fsGroup: 7470
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: rankwatch
          args:
            - serve
            - --state=/var/lib/rankwatch
            - --max-disk=20G
            - --keys=/run/rankwatch/keys
            - --http=0.0.0.0:7471
            - --token-file=/run/rankwatch/http/token
          ports:
            - {name: jobs, containerPort: 7470}
            - {name: http, containerPort: 7471}
          # Not /healthz, which also fails on a full disk: then the pages and /metrics matter most.
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rankwatch}
            - {name: keys, mountPath: /run/rankwatch/keys, readOnly: true}
            - {name: http, mountPath: /run/rankwatch/http, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: rankwatch-state}
        - name: keys
          secret: {secretName: rankwatch-keys, defaultMode: 0440}
        - name: http
          secret: {secretName: rankwatch-http, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
