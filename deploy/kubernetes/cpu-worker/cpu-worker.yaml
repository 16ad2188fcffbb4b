apiVersion: apps/v1
kind: StatefulSet # its pods keep their names, and so do their devices
metadata:
  name: ttbench-cpu-worker
spec:
  replicas: 1 # without it, `apply` would not undo the scaling to 0 before an upgrade
  serviceName: ttbench-cpu-worker
  selector:
    matchLabels: {app.kubernetes.io/name: ttbench-cpu-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ttbench-cpu-worker}
    spec:
      terminationGracePeriodSeconds: 150
      shareProcessNamespace: true # so that the pod's first process reaps orphans
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: ttbench-cpu-worker
          args: [worker, --device, cpu]
          env:
            - name: TTBENCH_HOST_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          envFrom:
            - secretRef: {name: ttbench}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            # With the kubelet's static CPU policy, these cores are the pod's alone.
            limits: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: kernel-cache, mountPath: /var/lib/ttbench}
      volumes:
        - name: kernel-cache
          emptyDir: {}
