# The joiners' and learners' pages have no login, and show traffic and click rates.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: streamer-monitoring
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: streamer}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [joiner, learner]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 9464
