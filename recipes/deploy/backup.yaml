apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: app-backups
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: app-backup
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3600
      template:  # without the label `app`, or DNS would list it as a replica
        spec:
          restartPolicy: Never
          securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
          containers:
            - name: backup
              image: registry.example/app:1
              # One file for each day of the week. Last week's stays until the new one is whole.
              command: [sh, -c, 'coordkit backup --overwrite "/backups/`date +%a`.backup"']
              env:
                - {name: COORDKIT_DISCOVER, value: "app-members:2888"}
                - {name: COORDKIT_KEY_FILE, value: /etc/app/ensemble.pem}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                - {name: key, mountPath: /etc/app, readOnly: true}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: app-backups}
            - name: key
              secret: {secretName: app-key, defaultMode: 288}  # 0440
