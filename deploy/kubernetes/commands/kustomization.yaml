# Lets the workers run users' own commands. docs/sandbox.md says what that gives up.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {name: ttbench-(card|cpu)-worker}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --commands
      # The default profiles deny user namespaces and mounts.
      - op: replace
        path: /spec/template/spec/securityContext/seccompProfile
        value: {type: Unconfined}
      - op: add
        path: /spec/template/spec/securityContext/appArmorProfile
        value: {type: Unconfined}
      # Linux gives a sandbox a /proc only if nothing is laid over the pod's.
      - op: add
        path: /spec/template/spec/containers/0/securityContext/procMount
        value: Unmasked
      # Kubernetes allows that only in a pod with a user namespace of its own.
      - op: add
        path: /spec/template/spec/hostUsers
        value: false
