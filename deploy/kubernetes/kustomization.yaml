# kubectl apply -k deploy/kubernetes, once the two secrets of docs/deploy.md are there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rankwatch
resources:
  - namespace.yaml
  - coordinator.yaml
  - report.yaml
images:
  # Where you pushed the image of deploy/Dockerfile.
  - name: rankwatch
    newName: registry.example.com/rankwatch
    newTag: 0.1.0
