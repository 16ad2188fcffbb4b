# The API and the workers refuse to start, and are restarted, until this has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: ttbench-migrate
spec:
  ttlSecondsAfterFinished: 300 # a Job cannot be changed, so it must be gone by the next upgrade
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: ttbench-api
          args: [db, upgrade]
          envFrom:
            - secretRef: {name: ttbench}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
