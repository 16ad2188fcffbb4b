# The DRA driver mounts the host's huge pages, but the kubelet lets a pod use only those that it
# requests. Tenstorrent's set-up reserves four pages for each card.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: ttbench-card-worker}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/resources/limits
        value: {hugepages-1Gi: 4Gi}
