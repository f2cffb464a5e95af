# Restores a file of backup.yaml's to the empty volume of one stopped replica. Start it with `kubectl create -f`.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: app-restore-
spec:
  backoffLimit: 0
  template:  # without the label `app`, or DNS would list it as a replica
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: restore
          image: registry.example/app:1
          command: [coordkit, restore, /backups/DAY.backup]
          env:
            - {name: COORDKIT_DISCOVER, value: "app-members:2888"}
            - {name: COORDKIT_DATA_DIR, value: /var/lib/app/member}
          volumeMounts:
            - {name: data, mountPath: /var/lib/app}
            - {name: backups, mountPath: /backups, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data-app-0}
        - name: backups
          persistentVolumeClaim: {claimName: app-backups}
