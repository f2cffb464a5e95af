# One command on the volume of one stopped replica. Start it with `kubectl create -f`.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: app-offline-
spec:
  backoffLimit: 0
  template:  # without the label `app`, or DNS would list it as a replica
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: offline
          image: registry.example/app:1
          command: [coordkit, recover]  # or check, or set-aside
          env:
            - {name: COORDKIT_DISCOVER, value: "app-members:2888"}
            - {name: COORDKIT_DATA_DIR, value: /var/lib/app/member}
          volumeMounts:
            - {name: data, mountPath: /var/lib/app}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data-app-0}
