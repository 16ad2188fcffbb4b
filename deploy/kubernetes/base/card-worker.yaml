# Each pod claims one chip from Tenstorrent's DRA driver, and finds it under /dev.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: ttbench-card
spec:
  spec:
    devices:
      requests:
        - name: card
          exactly:
            deviceClassName: tenstorrent.com
            # selectors:
            #   - cel:
            #       expression: device.attributes["tenstorrent.com"].boardName == "p150"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ttbench-card-worker
spec:
  strategy:
    type: Recreate # a new pod can have no card until an old one has let go
  selector:
    matchLabels: {app.kubernetes.io/name: ttbench-card-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ttbench-card-worker}
    spec:
      # A case gets 30 s to end, and then the executor gets 75 s to close the chip.
      terminationGracePeriodSeconds: 150
      shareProcessNamespace: true # so that the pod's first process reaps orphans
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      resourceClaims:
        - {name: card, resourceClaimTemplateName: ttbench-card}
      containers:
        - name: worker
          image: ttbench-worker
          args: [worker, --device, "tt:all"]
          env:
            - name: TTBENCH_HOST_NAME # a chip keeps its name, whichever pod serves it
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          envFrom:
            - secretRef: {name: ttbench}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [SYS_NICE] # else seccomp denies putting huge pages on a card's NUMA node
          resources:
            claims:
              - name: card
            requests: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: kernel-cache, mountPath: /var/lib/ttbench}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: kernel-cache
          emptyDir: {}
        - name: shared-memory
          emptyDir: {medium: Memory}
