apiVersion: v1
kind: Service
metadata:
  name: app-members
spec:
  clusterIP: None  # the name stands for every pod's own address
  publishNotReadyAddresses: true  # pods must find each other to become ready
  selector: {app: app}
  ports:
    - {name: peers, port: 2888}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  serviceName: app-members
  replicas: 3
  podManagementPolicy: Parallel  # the first pod cannot be ready before the others run
  minReadySeconds: 5
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      terminationGracePeriodSeconds: 45
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: app}
      containers:
        - name: app
          image: registry.example/app:1
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: COORDKIT_DISCOVER, value: "app-members:2888"}
            - {name: COORDKIT_PEER_LISTEN_ADDRESS, value: "$(POD_IP):2888"}
            - {name: COORDKIT_DATA_DIR, value: /var/lib/app/member}
            - {name: COORDKIT_KEY_FILE, value: /etc/app/ensemble.pem}
          readinessProbe:
            exec:
              command: [sh, ready.sh]
            periodSeconds: 10
            timeoutSeconds: 15
          volumeMounts:
            - {name: data, mountPath: /var/lib/app}
            - {name: key, mountPath: /etc/app, readOnly: true}  # a subPath mount would never be updated
      volumes:
        - name: key
          secret: {secretName: app-key, defaultMode: 288}  # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: app
spec:
  maxUnavailable: 1  # a node drain must leave two of the three voters
  selector:
    matchLabels: {app: app}
