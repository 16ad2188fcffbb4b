# Edit this file, or build on it. docs/deploying.md says what the cluster must have.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ttbench
resources:
  - base
  # - cpu-worker
components:
  - huge-pages # leave it out if the nodes have a translating IOMMU, and no huge pages
  # - commands
images:
  - {name: ttbench-api, newName: registry.example.com/ttbench-api, newTag: 0.1.0}
  - {name: ttbench-cpu-worker, newName: registry.example.com/ttbench-cpu-worker, newTag: 0.1.0}
  - {name: ttbench-worker, newName: registry.example.com/ttbench-worker, newTag: 0.1.0}
replicas:
  - {name: ttbench-card-worker, count: 1} # one for each card
