# docs/guide/monitoring.md lists these. alerts.test.yml has their cases.
groups:
  - name: sightd
    rules:
      - alert: SightdDown
        expr: up{job="sightd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "sightd on {{ $labels.instance }} does not answer."

      - alert: SightdRestarting
        expr: changes(process_start_time_seconds{job="sightd"}[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "sightd on {{ $labels.instance }} keeps restarting. Its log says why."

      - alert: SightdReloadRefused
        expr: sightd_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "sightd on {{ $labels.instance }} refused its new config, and would not start with it."

      - alert: SightdCameraDown
        expr: sightd_stream_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Camera {{ $labels.stream }} gives no frames."

      - alert: SightdCameraFlapping
        expr: changes(sightd_stream_last_up_timestamp_seconds[30m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Camera {{ $labels.stream }} keeps reconnecting."

      - alert: SightdCameraUnhealthy
        expr: sightd_camera_health == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Camera {{ $labels.stream }} is {{ $labels.condition }}."

      - alert: SightdOverloaded
        expr: >-
          sum without (reason) (rate(sightd_frames_dropped_total{reason="overload"}[5m]))
          > 0.05 * rate(sightd_frames_processed_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "sightd on {{ $labels.instance }} cannot keep up with camera {{ $labels.stream }}."

      - alert: SightdDetectorRunsSkipped
        expr: >-
          sum without (reason) (rate(sightd_detector_runs_skipped_total{reason!="still"}[5m]))
          > 0.1 * rate(sightd_detector_runs_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Detector {{ $labels.detector }} on {{ $labels.instance }} runs less often than its fps asks."

      - alert: SightdSinkDown
        expr: sightd_sink_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} cannot deliver. Its events wait in the store."

      # A sink that is down for the whole window has its own alert.
      - alert: SightdSinkBacklogGrowing
        expr: >-
          sightd_sink_backlog_events > 1000 and deriv(sightd_sink_backlog_events[5m]) > 0
          unless max_over_time(sightd_sink_up[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} is {{ $value }} events behind, and falls further behind."

      - alert: SightdEventsExpired
        expr: increase(sightd_sink_events_expired_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Retention removed events that sink {{ $labels.sink }} never got."

      - alert: SightdEventsRefused
        expr: increase(sightd_sink_events_refused_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The receiver of sink {{ $labels.sink }} refused events for good."

      - alert: SightdEventsUnstored
        expr: increase(sightd_events_unstored_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "sightd on {{ $labels.instance }} cannot store events. Is the disk full?"

      - alert: SightdEvidenceMissing
        expr: increase(sightd_evidence_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "sightd on {{ $labels.instance }} failed to save a {{ $labels.medium }}."

      - alert: SightdStorageUnavailable
        expr: sightd_store_up == 0 or sightd_evidence_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "sightd on {{ $labels.instance }} cannot use its state_dir. Its log says why."

      - alert: SightdStoreRebuilt
        expr: >-
          increase(sightd_store_rebuilds_total[15m]) > 0
          or (sightd_store_rebuilds_total > 0 and ignoring (cause) time() - process_start_time_seconds < 900)
        labels: {severity: critical}
        annotations:
          summary: "The event store on {{ $labels.instance }} was {{ $labels.cause }}, and has been rebuilt."

      - alert: SightdStorageAtSizeLimit
        expr: increase(sightd_events_evicted_total[15m]) > 0 or increase(sightd_evidence_evicted_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "sightd on {{ $labels.instance }} removes events or evidence early, for lack of room."

      - alert: SightdBacklogOrphaned
        expr: sightd_sink_orphaned_events > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} has left the config with {{ $value }} events undelivered."

      - alert: SightdGpuMemoryFull
        expr: sightd_gpu_memory_used_bytes / sightd_gpu_memory_size_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is nearly out of memory."

      - alert: SightdDecoderSaturated
        expr: avg_over_time(sightd_gpu_decoder_utilization_ratio[5m]) > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The video decoders of GPU {{ $labels.gpu }} of {{ $labels.instance }} are at their limit."

      - alert: SightdFleetUnreachable
        expr: sightd_fleet_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "sightd on {{ $labels.instance }} is out of touch with NATS, so it takes no part in failover."

      - alert: SightdFleetOverCapacity
        expr: max by (job) (sightd_fleet_cameras_beyond_capacity and sightd_fleet_up == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} cameras are beyond the fleet's capacity, and no node watches them."

      - alert: SightdFleetCamerasUnowned
        expr: >-
          max by (job) (sightd_fleet_cameras_unowned - sightd_fleet_cameras_beyond_capacity and sightd_fleet_up == 1) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} cameras have no owner, although the fleet has room for them."

      - alert: SightdFleetListsDiffer
        expr: sightd_fleet_nodes_differing > 0 and sightd_fleet_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes list other cameras than {{ $labels.instance }} does."
