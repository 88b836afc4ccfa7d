# The demo job, with its slow rank, for Kubeflow's MPI Operator. Its namespace needs the secret
# rankwatch-client of docs/deploy.md. The image is the target "mpi" of deploy/Dockerfile.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train-mlp
spec:
  slotsPerWorker: 2
  sshAuthMountPath: /home/rankwatch/.ssh
  runPolicy: {cleanPodPolicy: Running, backoffLimit: 2}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 7470
            runAsGroup: 7470
            fsGroup: 7470
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: launcher
              image: registry.example.com/rankwatch-mpi:0.1.0
              # mpirun takes the coordinator's address and the key to the workers.
              command: [rankwatch, run, --output=/tmp/rankwatch-out, --]
              args:
                - mpirun
                - --mca
                - plm_rsh_args
                - >-
                  -p 2222 -o ConnectionAttempts=10 -o LogLevel=ERROR
                  -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null
                - --bind-to
                - none
                - -np
                - "4"
                - train_mlp
                - --steps=150
                - --slow-rank=2
              env:
                - name: RANKWATCH_COORDINATOR
                  value: rankwatch-serve.rankwatch.svc:7470
                - name: RANKWATCH_KEY_FILE
                  value: /run/rankwatch/client.key
                # The coordinator names the job by these.
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['training.kubeflow.org/job-name']"}
                - name: JOB_UID
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
                - name: POD_NAMESPACE
                  valueFrom:
                    fieldRef: {fieldPath: metadata.namespace}
              resources:
                requests: {cpu: 500m, memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: key, mountPath: /run/rankwatch, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: key
              secret: {secretName: rankwatch-client, defaultMode: 0440}
            - name: tmp
              emptyDir: {}
    Worker:
      replicas: 2
      template:
        spec:
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 7470
            runAsGroup: 7470
            fsGroup: 7470
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: worker
              image: registry.example.com/rankwatch-mpi:0.1.0
              command: [/usr/sbin/sshd, -De, -f, /dev/null, -p, "2222"]
              args:
                - -oHostKey=/home/rankwatch/.ssh/id_rsa
                - -oPasswordAuthentication=no
                - -oStrictModes=no
                - -oPidFile=none
                # History must follow the node, and not the pod. A login inherits no variables.
                - -oSetEnv=RANKWATCH_HOST=$(NODE_NAME)
              env:
                - name: NODE_NAME
                  valueFrom:
                    fieldRef: {fieldPath: spec.nodeName}
              resources:
                requests: {cpu: "2", memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: tmp
              emptyDir: {}
