# promtool test rules alerts.test.yml
# Each case lists all that fires after 20 minutes, so the "good" series must raise nothing.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a daemon that is down, and not one that restarts once
    interval: 1m
    input_series:
      - {series: 'up{instance="bad",job="sightd"}', values: 1x9 0x20}
      - {series: 'up{instance="good",job="sightd"}', values: 1x17 0 1x11}
      - {series: 'process_start_time_seconds{instance="looping",job="sightd"}', values: 1x9 2+1x20}
      - {series: 'process_start_time_seconds{instance="good",job="sightd"}', values: 1x18 2x11}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdDown",severity="critical",instance="bad",job="sightd"}', value: 1}
          - {labels: '{alertname="SightdRestarting",severity="critical",instance="looping",job="sightd"}', value: 1}

  - name: a refused config, unless it is soon fixed
    interval: 1m
    input_series:
      - {series: 'sightd_config_last_reload_successful{instance="bad"}', values: 1x9 0x20}
      - {series: 'sightd_config_last_reload_successful{instance="good"}', values: 1x9 0x2 1x17}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdReloadRefused",severity="warning",instance="bad"}', value: 1}

  - name: a camera that stays down, and not a short outage
    interval: 1m
    input_series:
      - {series: 'sightd_stream_up{stream="bad"}', values: 1x9 0x20}
      - {series: 'sightd_stream_up{stream="good"}', values: 1x17 0x2 1x9}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdCameraDown",severity="warning",stream="bad"}', value: 1}

  - name: a camera that reconnects again and again
    interval: 1m
    input_series:
      - {series: 'sightd_stream_last_up_timestamp_seconds{stream="bad"}', values: 1x9 2+1x20}
      - {series: 'sightd_stream_last_up_timestamp_seconds{stream="good"}', values: 1x9 2x4 3x15}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdCameraFlapping",severity="warning",stream="bad"}', value: 1}

  - name: a covered camera
    interval: 1m
    input_series:
      - {series: 'sightd_camera_health{stream="bad",condition="covered"}', values: 0x9 1x20}
      - {series: 'sightd_camera_health{stream="good",condition="covered"}', values: 0x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdCameraUnhealthy",severity="warning",stream="bad",condition="covered"}', value: 1}

  - name: lasting overload, and neither a few drops nor damage
    interval: 1m
    input_series:
      - {series: 'sightd_frames_processed_total{stream="bad"}', values: 0+1000x30}
      - {series: 'sightd_frames_processed_total{stream="good"}', values: 0+1000x30}
      - {series: 'sightd_frames_dropped_total{stream="bad",reason="overload"}', values: 0+100x30}
      - {series: 'sightd_frames_dropped_total{stream="good",reason="overload"}', values: 0+10x30}
      - {series: 'sightd_frames_dropped_total{stream="good",reason="damaged"}', values: 0+500x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdOverloaded",severity="warning",stream="bad"}', value: 1}

  - name: a sink that is down and loses events, and not losses of long ago
    interval: 1m
    input_series:
      - {series: 'sightd_sink_up{sink="bad"}', values: 1x9 0x20}
      - {series: 'sightd_sink_up{sink="good"}', values: 1x17 0x2 1x9}
      - {series: 'sightd_sink_events_expired_total{sink="bad"}', values: 0x14 7x15}
      - {series: 'sightd_sink_events_expired_total{sink="good"}', values: 7x30}
      - {series: 'sightd_sink_events_refused_total{sink="bad"}', values: 0x14 1x15}
      - {series: 'sightd_sink_events_refused_total{sink="good"}', values: 1x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdSinkDown",severity="warning",sink="bad"}', value: 1}
          - {labels: '{alertname="SightdEventsExpired",severity="critical",sink="bad"}', value: 1}
          - {labels: '{alertname="SightdEventsRefused",severity="warning",sink="bad"}', value: 1}

  - name: a backlog that grows, and not one that shrinks, is steady, is small or belongs to an outage
    interval: 1m
    input_series:
      - {series: 'sightd_sink_backlog_events{sink="bad"}', values: 0+500x30}
      - {series: 'sightd_sink_up{sink="bad"}', values: 1x30}
      - {series: 'sightd_sink_backlog_events{sink="shrinking"}', values: 90000-1000x30}
      - {series: 'sightd_sink_backlog_events{sink="steady"}', values: 2000x30}
      - {series: 'sightd_sink_backlog_events{sink="small"}', values: 0+5x30}
      - {series: 'sightd_sink_backlog_events{sink="down"}', values: 0+500x30}
      - {series: 'sightd_sink_up{sink="down"}', values: 0x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdSinkBacklogGrowing",severity="warning",sink="bad"}', value: 1}
          - {labels: '{alertname="SightdSinkDown",severity="warning",sink="down"}', value: 1}

  - name: detector runs skipped for load, and neither a few nor those of a still picture
    interval: 1m
    input_series:
      - {series: 'sightd_detector_runs_total{detector="bad"}', values: 0+1000x30}
      - {series: 'sightd_detector_runs_skipped_total{detector="bad",reason="busy"}', values: 0+80x30}
      - {series: 'sightd_detector_runs_skipped_total{detector="bad",reason="overload"}', values: 0+80x30}
      - {series: 'sightd_detector_runs_total{detector="good"}', values: 0+1000x30}
      - {series: 'sightd_detector_runs_skipped_total{detector="good",reason="busy"}', values: 0+20x30}
      - {series: 'sightd_detector_runs_skipped_total{detector="good",reason="still"}', values: 0+5000x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdDetectorRunsSkipped",severity="warning",detector="bad"}', value: 1}

  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'sightd_events_unstored_total{instance="bad"}', values: 0x14 1x15}
      - {series: 'sightd_events_unstored_total{instance="good"}', values: 0x30}
      - {series: 'sightd_evidence_failures_total{instance="bad",medium="clip"}', values: 0x14 1x15}
      - {series: 'sightd_evidence_failures_total{instance="good",medium="clip"}', values: 0x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdEventsUnstored",severity="critical",instance="bad"}', value: 1}
          - {labels: '{alertname="SightdEvidenceMissing",severity="warning",instance="bad",medium="clip"}', value: 1}

  - name: storage errors, also right at the start, and not errors of long ago
    interval: 1m
    input_series:
      - {series: 'sightd_store_up{instance="bad"}', values: 1x9 0x20}
      - {series: 'sightd_store_up{instance="good"}', values: 1x19 0 1x9}
      - {series: 'sightd_evidence_up{instance="files"}', values: 1x9 0x20}
      - {series: 'sightd_store_rebuilds_total{instance="bad",cause="replaced"}', values: 0x14 1x15}
      - {series: 'sightd_store_rebuilds_total{instance="new",cause="damaged"}', values: _x15 1x15}
      - {series: 'sightd_store_rebuilds_total{instance="good",cause="damaged"}', values: 1x30}
      - {series: 'process_start_time_seconds{instance="new"}', values: _x15 900x15}
      - {series: 'process_start_time_seconds{instance="good"}', values: 0x30}
      - {series: 'sightd_events_evicted_total{instance="bad"}', values: 0x14 9x15}
      - {series: 'sightd_events_evicted_total{instance="good"}', values: 9x30}
      - {series: 'sightd_evidence_evicted_total{instance="files",medium="clip"}', values: 0x14 1x15}
      - {series: 'sightd_sink_orphaned_events{sink="bad"}', values: 0x9 30x20}
      - {series: 'sightd_sink_orphaned_events{sink="good"}', values: 0x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdStorageUnavailable",severity="critical",instance="bad"}', value: 1}
          - {labels: '{alertname="SightdStorageUnavailable",severity="critical",instance="files"}', value: 1}
          - {labels: '{alertname="SightdStoreRebuilt",severity="critical",instance="bad",cause="replaced"}', value: 1}
          - {labels: '{alertname="SightdStoreRebuilt",severity="critical",instance="new",cause="damaged"}', value: 1}
          - {labels: '{alertname="SightdStorageAtSizeLimit",severity="warning",instance="bad"}', value: 1}
          - {labels: '{alertname="SightdStorageAtSizeLimit",severity="warning",instance="files",medium="clip"}', value: 1}
          - {labels: '{alertname="SightdBacklogOrphaned",severity="warning",sink="bad"}', value: 1}

  - name: a GPU at its limits, and not one that is merely busy
    interval: 1m
    input_series:
      - {series: 'sightd_gpu_memory_used_bytes{gpu="bad"}', values: 97x30}
      - {series: 'sightd_gpu_memory_used_bytes{gpu="good"}', values: 90x30}
      - {series: 'sightd_gpu_memory_size_bytes{gpu="bad"}', values: 100x30}
      - {series: 'sightd_gpu_memory_size_bytes{gpu="good"}', values: 100x30}
      - {series: 'sightd_gpu_decoder_utilization_ratio{gpu="bad"}', values: 1x30}
      - {series: 'sightd_gpu_decoder_utilization_ratio{gpu="good"}', values: 0.9x30}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdGpuMemoryFull",severity="warning",gpu="bad"}', value: 1}
          - {labels: '{alertname="SightdDecoderSaturated",severity="warning",gpu="bad"}', value: 1}

  - name: fleet faults, but not those reported by a node that is cut off
    interval: 1m
    input_series:
      - {series: 'sightd_fleet_up{instance="a",job="bad"}', values: 1x30}
      - {series: 'sightd_fleet_cameras_beyond_capacity{instance="a",job="bad"}', values: 0x9 4x20}
      - {series: 'sightd_fleet_nodes_differing{instance="a",job="bad"}', values: 1x30}
      - {series: 'sightd_fleet_cameras_unowned{instance="a",job="bad"}', values: 0x9 5x20}
      - {series: 'sightd_fleet_cameras_unowned{instance="b",job="cut"}', values: 20x30}
      - {series: 'sightd_fleet_cameras_unowned{instance="c",job="good"}', values: 0x19 3 0x9}
      - {series: 'sightd_fleet_up{instance="b",job="cut"}', values: 0x30}
      - {series: 'sightd_fleet_cameras_beyond_capacity{instance="b",job="cut"}', values: 9x30}
      - {series: 'sightd_fleet_nodes_differing{instance="b",job="cut"}', values: 1x30}
      - {series: 'sightd_fleet_up{instance="c",job="good"}', values: 1x18 0 1x10}
      - {series: 'sightd_fleet_cameras_beyond_capacity{instance="c",job="good"}', values: 0x30}
      - {series: 'sightd_fleet_nodes_differing{instance="c",job="good"}', values: 0x14 2x15}
    promql_expr_test:
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SightdFleetOverCapacity",severity="critical",job="bad"}', value: 1}
          - {labels: '{alertname="SightdFleetCamerasUnowned",severity="critical",job="bad"}', value: 1}
          - {labels: '{alertname="SightdFleetListsDiffer",severity="warning",instance="a",job="bad"}', value: 1}
          - {labels: '{alertname="SightdFleetUnreachable",severity="warning",instance="b",job="cut"}', value: 1}
