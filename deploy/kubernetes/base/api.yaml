apiVersion: apps/v1
kind: Deployment
metadata:
  name: ttbench-api
spec:
  replicas: 2
  strategy:
    type: Recreate # no old API may write while a new one upgrades the schema
  selector:
    matchLabels: {app.kubernetes.io/name: ttbench-api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ttbench-api}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Not a Job, which a later `apply` could not change. Several upgrades may run at once.
      initContainers:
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
      containers:
        - name: api
          image: ttbench-api
          args: [api, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: {name: ttbench}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe: # not /readyz: a restart does not bring the database back
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: ttbench-api
spec:
  selector: {app.kubernetes.io/name: ttbench-api}
  ports:
    - {name: http, port: 8000, targetPort: http}
