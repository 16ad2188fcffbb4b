rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: one API of two is enough
    interval: 1m
    input_series:
      - {series: 'ttbench_database_up{job="kubernetes-pods", instance="a"}', values: 0x4 stale}
      - {series: 'ttbench_database_up{job="kubernetes-pods", instance="b"}', values: 1x9 0x5 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: TtbenchDatabaseDown}
      - {eval_time: 13m, alertname: TtbenchApiDown}
      - eval_time: 19m
        alertname: TtbenchApiDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No ttbench API answers. Workers go on with the jobs that are queued.}
      - eval_time: 13m
        alertname: TtbenchDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No ttbench API reaches the database, so no job is accepted or started."}

  - name: the class `bad` is in trouble, and `good` is not
    interval: 1m
    input_series:
      - {series: 'ttbench_queued_jobs{device_class="bad"}', values: 1x70}
      - {series: 'ttbench_queued_jobs{device_class="good"}', values: 900x70}
      - {series: 'ttbench_queued_jobs{device_class="good/1x2"}', values: 5x70}
      - {series: 'ttbench_meshes_in_service{device_class="good/1x2"}', values: 1x70}
      - {series: 'ttbench_meshes_in_service{device_class="bad"}', values: 1x70}
      - {series: 'ttbench_queued_mesh_jobs{device_class="bad"}', values: 0x70}
      - {series: 'ttbench_queued_mesh_jobs{device_class="good/1x2"}', values: 5x70}
      - {series: 'ttbench_queue_oldest_wait_seconds{device_class="bad"}', values: 15000x70}
      - {series: 'ttbench_queue_oldest_wait_seconds{device_class="good"}', values: 3600x70}
      - {series: 'ttbench_recent_retried_jobs{device_class="bad"}', values: 3x70}
      - {series: 'ttbench_recent_retried_jobs{device_class="good", instance="a"}', values: 2x70}
      - {series: 'ttbench_recent_retried_jobs{device_class="good", instance="b"}', values: 2x70}
      - {series: 'ttbench_device_state{device="a", device_class="bad", state="idle"}', values: 0x70}
      - {series: 'ttbench_device_state{device="a", device_class="bad", state="quarantined"}', values: 1x70}
      - {series: 'ttbench_device_state{device="b", device_class="bad", state="offline"}', values: 1x70}
      - {series: 'ttbench_device_state{device="c", device_class="good", state="running"}', values: 1x70}
      - {series: 'ttbench_device_state{device="c", device_class="good", state="offline"}', values: 0x70}
      - {series: 'ttbench_device_slow{device="a"}', values: 1x70}
      - {series: 'ttbench_device_slow{device="c"}', values: 0x70}
      - {series: 'ttbench_recent_cases{device="a", outcome="failed"}', values: 6x70}
      - {series: 'ttbench_recent_cases{device="a", outcome="verified"}', values: 0x70}
      - {series: 'ttbench_recent_cases{device="c", outcome="failed"}', values: 6x70}
      - {series: 'ttbench_recent_cases{device="c", outcome="verified"}', values: 90x70}
    alert_rule_test:
      - {eval_time: 10m, alertname: TtbenchDeviceOffline}
      - eval_time: 65m
        alertname: TtbenchJobsHaveNoDevice
        exp_alerts:
          - exp_labels: {severity: critical, device_class: bad}
            exp_annotations: {summary: "Jobs wait for bad, and no such device is in service."}
      - eval_time: 65m
        alertname: TtbenchLongWait
        exp_alerts:
          - exp_labels: {severity: warning, device_class: bad}
            exp_annotations: {summary: "A job has waited over 4 hours for bad."}
      - eval_time: 65m
        alertname: TtbenchJobsRetried
        exp_alerts:
          - exp_labels: {severity: warning, device_class: bad}
            exp_annotations: {summary: "Executors or workers of bad keep dying."}
      - eval_time: 65m
        alertname: TtbenchDeviceQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, device: a}
            exp_annotations: {summary: "a is quarantined: `ttbench devices` says why."}
      - eval_time: 65m
        alertname: TtbenchDeviceOffline
        exp_alerts:
          - exp_labels: {severity: warning, device: b}
            exp_annotations: {summary: "b has no worker."}
      - eval_time: 65m
        alertname: TtbenchDeviceSlow
        exp_alerts:
          - exp_labels: {severity: warning, device: a}
            exp_annotations: {summary: "a is steadily slower than others of its class."}
      - eval_time: 65m
        alertname: TtbenchCasesFailing
        exp_alerts:
          - exp_labels: {severity: warning, device: a}
            exp_annotations: {summary: "Most cases on a fail."}
