# Both learn every example, each on its own volume. Kafka makes one of them active, and that one publishes.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamer-learner
spec:
  replicas: 2
  serviceName: streamer-learner
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: learner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: learner}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: learner}
      containers:
        - name: streamer
          image: streamer
          args: [run, --role, learn]
          ports:
            - {name: http, containerPort: 9464}
          # For [features] bits = 22. Each further bit doubles the table.
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "2", memory: 3Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamer}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: streamer-learner
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: learner}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer-learner
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: learner}
