# For nodes with no translating IOMMU. Tenstorrent's set-up reserves four pages for each card.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: ttbench-card-worker}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/resources/limits
        value: {hugepages-1Gi: 4Gi}
