# The scheduled report goes to the pod's log. Its Job fails while a host needs attention.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rankwatch-report
  labels: {app.kubernetes.io/name: rankwatch}
spec:
  schedule: "15 6 * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 7
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels: {app.kubernetes.io/name: rankwatch, app.kubernetes.io/component: report}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          # The volume is attached to the coordinator's node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels:
                      app.kubernetes.io/name: rankwatch
                      app.kubernetes.io/component: coordinator
          securityContext:
            runAsNonRoot: true
            runAsUser: 7470
            runAsGroup: 7470
            fsGroup: 7470
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: report
              image: rankwatch
              args: [health, --state=/var/lib/rankwatch, --since=24h]
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: state, mountPath: /var/lib/rankwatch, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: state
              persistentVolumeClaim: {claimName: rankwatch-state}
            - name: tmp
              emptyDir: {}
