# Only for callers that cannot embed the Python scorer. A scorer is ready once it holds a model.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamer-scorer
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: scorer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: scorer}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: scorer}
      containers:
        - name: streamer
          image: streamer
          args: [serve, --host, 0.0.0.0, --port, "8080"]
          env:
            - name: STREAMER_SERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: streamer-serve, key: token}
          ports:
            - {name: http, containerPort: 8080}
          # Requests keep coming for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: streamer-scorer
spec:
  selector: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: scorer}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer-scorer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: scorer}
