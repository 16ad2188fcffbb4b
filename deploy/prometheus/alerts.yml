# Every API process gives the same figures, so rules take the `max` over them and never the sum.
groups:
  - name: ttbench
    rules:
      - alert: TtbenchApiDown
        expr: absent(ttbench_database_up) # which every API gives, whatever its job is called
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No ttbench API answers. Workers go on with the jobs that are queued.

      - alert: TtbenchDatabaseDown
        expr: max(ttbench_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No ttbench API reaches the database, so no job is accepted or started.

      - alert: TtbenchJobsHaveNoDevice
        expr: |
          max by (device_class) (ttbench_queued_jobs) > 0
          unless on (device_class) ttbench_device_state{state=~"idle|running|reserved"} == 1
          unless on (device_class) (
            ttbench_meshes_in_service > 0 and ttbench_queued_mesh_jobs == ttbench_queued_jobs
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Jobs wait for {{ $labels.device_class }}, and no such device is in service.

      - alert: TtbenchLongWait
        expr: max by (device_class) (ttbench_queue_oldest_wait_seconds) > 4 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job has waited over 4 hours for {{ $labels.device_class }}.

      - alert: TtbenchDeviceQuarantined
        expr: max by (device) (ttbench_device_state{state="quarantined"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} is quarantined: `ttbench devices` says why."

      # Leave this one out where workers come and go, as under Slurm.
      - alert: TtbenchDeviceOffline
        expr: max by (device) (ttbench_device_state{state="offline"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} has no worker."

      - alert: TtbenchDeviceSlow
        expr: max by (device) (ttbench_device_slow) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} is steadily slower than others of its class."

      - alert: TtbenchCasesFailing
        expr: |
          max by (device) (ttbench_recent_cases{outcome="failed"}) >= 5
          and
          max by (device) (ttbench_recent_cases{outcome="failed"})
            > max by (device) (ttbench_recent_cases{outcome="verified"})
        for: 20m # longer than one bad suite stays recent
        labels: {severity: warning}
        annotations:
          summary: Most cases on {{ $labels.device }} fail.

      - alert: TtbenchJobsRetried
        expr: max by (device_class) (ttbench_recent_retried_jobs) >= 3
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Executors or workers of {{ $labels.device_class }} keep dying.
