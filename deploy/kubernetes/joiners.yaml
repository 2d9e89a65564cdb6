# Joiners keep no state. Any beyond the number of impression partitions are spares.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamer-joiner
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: joiner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamer, app.kubernetes.io/component: joiner}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      containers:
        - name: streamer
          image: streamer
          args: [run, --role, join]
          ports:
            - {name: http, containerPort: 9464}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
