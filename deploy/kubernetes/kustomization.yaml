# kubectl apply -k deploy/kubernetes. See docs/deploy.md for the image and the secrets that come first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [joiners.yaml, learners.yaml, scorers.yaml, network.yaml]

images:
  - name: streamer
    newName: registry.example.com/streamer
    newTag: 0.3.0

# The map's name carries a hash, so a changed file restarts the pods.
configMapGenerator:
  - name: streamer-config
    files: [streamer.toml]

patches:
  - path: pod.patch.yaml
    target: {kind: Deployment|StatefulSet}
