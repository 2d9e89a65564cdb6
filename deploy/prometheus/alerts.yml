# Each alert has an entry under its name in docs/operations.md. No rule needs a job to have a certain name.
groups:
  - name: streamer-processes
    rules:
      - alert: StreamerStalled
        expr: streamer_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: the {{ $labels.role }} role has work and makes no progress"
          runbook: docs/operations.md#streamerstalled

      # A target is Streamer's if it has had its metrics. One that never answered is known only by its job.
      - alert: StreamerTargetDown
        expr: |
          up == 0 and on (job, instance) (
            last_over_time(streamer_healthy[6h])
            or last_over_time(streamer_scorer_ready[6h])
            or up{job=~".*streamer.*"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }} of the job {{ $labels.job }}"
          runbook: docs/operations.md#streamertargetdown

      # A dead process has no series, so these two remember what there used to be.
      - alert: StreamerNoJoiner
        expr: |
          (
            group by (pipeline) (last_over_time(streamer_join_partitions[6h]))
            unless sum by (pipeline) (streamer_join_partitions) > 0
          ) or on () absent(streamer_join_partitions)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pipeline \"Streamer\" }}: no joiner is reading impressions"
          runbook: docs/operations.md#streamernojoiner

      - alert: StreamerNoActiveLearner
        expr: |
          (
            group by (pipeline, model) (last_over_time(streamer_learner_active[6h]))
            unless max by (pipeline, model) (streamer_learner_active) == 1
          ) or on () absent(streamer_learner_active)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.pipeline \"Streamer\" }}: no learner is active{{ with $labels.model }} for the model {{ . }}{{ end }}"
          runbook: docs/operations.md#streamernoactivelearner

      - alert: StreamerJoinerLag
        expr: |
          max by (pipeline) (streamer_join_lag_seconds) > 300
          unless max by (pipeline) (streamer_join_outage) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: impressions wait {{ $value | humanizeDuration }} beyond their window"
          runbook: docs/operations.md#streamerjoinerlag

      - alert: StreamerLearnerLag
        expr: streamer_learner_lag_offsets > 3000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: a learner of the model {{ $labels.model }} is {{ $value }} offsets behind"
          runbook: docs/operations.md#streamerlearnerlag

  - name: streamer-data
    rules:
      - alert: StreamerClicksStopped
        expr: max by (pipeline, cause) (streamer_alarm{cause=~"clicks_stopped|click_partition_silent|clicks_lag"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: impressions wait for missing clicks: {{ $labels.cause }}"
          runbook: docs/operations.md#streamerclicksstopped

      - alert: StreamerClicksUnmatched
        expr: max by (pipeline, cause) (streamer_alarm{cause=~"clicks_unmatched|clocks_disagree"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: impressions are skipped, as next to no click matches them: {{ $labels.cause }}"
          runbook: docs/operations.md#streamerclicksunmatched

      - alert: StreamerWrongClock
        expr: max by (pipeline, cause) (streamer_alarm{cause=~".+_clock_.+"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: a producer's clock is wrong: {{ $labels.cause }}"
          runbook: docs/operations.md#streamerwrongclock

      # Clicks are read a window, or a whole backlog, before they are matched. The conditions leave that out,
      # but no backlog explains that none match at all.
      - alert: StreamerClicksNotMatching
        expr: |
          sum by (pipeline) (increase(streamer_clicks_matched_total[10m]))
            / (sum by (pipeline) (increase(streamer_clicks_read_total[10m])) > 100) < 0.5
          and sum by (pipeline) (increase(streamer_examples_total[10m])) > 0
          and (
            max by (pipeline) (streamer_join_lag_seconds) < 300
            or sum by (pipeline) (increase(streamer_clicks_matched_total[10m])) == 0
          )
          unless max by (pipeline) (streamer_join_outage) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: only {{ $value | humanizePercentage }} of clicks match an impression; check the id fields"
          runbook: docs/operations.md#streamerclicksnotmatching

      - alert: StreamerImpressionsRejected
        expr: |
          sum by (pipeline, reason) (increase(streamer_impressions_rejected_total[10m]))
            / on (pipeline) group_left () sum by (pipeline) (increase(streamer_impressions_read_total[10m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value | humanizePercentage }} of impressions are rejected as {{ $labels.reason }}; check format, id and time"
          runbook: docs/operations.md#streamerimpressionsrejected

      - alert: StreamerClicksRejected
        expr: |
          sum by (pipeline, reason) (increase(streamer_clicks_rejected_total[10m]))
            / on (pipeline) group_left () sum by (pipeline) (increase(streamer_clicks_read_total[10m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value | humanizePercentage }} of clicks are rejected as {{ $labels.reason }}; check format, id and time"
          runbook: docs/operations.md#streamerclicksrejected

      - alert: StreamerWindowTooShort
        expr: max by (pipeline) (streamer_clicks_late_ratio and on (instance) streamer_alarm{cause="window_too_short"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value | humanizePercentage }} of clicks come after the window"
          runbook: docs/operations.md#streamerwindowtooshort

      - alert: StreamerImpressionsSkipped
        expr: |
          sum by (pipeline, reason) (increase(streamer_impressions_skipped_total[10m]))
            / on (pipeline) group_left () sum by (pipeline) (increase(streamer_impressions_read_total[10m])) > 0.01
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value | humanizePercentage }} of impressions are skipped as {{ $labels.reason }}"
          runbook: docs/operations.md#streamerimpressionsskipped

      - alert: StreamerDataExpired
        expr: |
          sum by (pipeline) (increase(streamer_impressions_expired_total[30m])) > 0
          or max by (pipeline) (delta(streamer_learner_lost_offsets[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: Kafka deleted impressions or examples before they were read"
          runbook: docs/operations.md#streamerdataexpired

      - alert: StreamerFieldsAbsent
        expr: max by (pipeline, model) (streamer_absent_fields and streamer_learned_examples_total > 10000) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: no example has had {{ $value }} of the fields of the model {{ $labels.model }}"
          runbook: docs/operations.md#streamerfieldsabsent

  - name: streamer-model
    rules:
      - alert: StreamerGuardAlarm
        expr: |
          group by (pipeline, model, cause, part) (
            streamer_alarm_start_timestamp_seconds{cause=~"click_rate_fell|field_.+", severity="critical"}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.pipeline }}, model {{ $labels.model }}: {{ $labels.cause }}, for {{ or $labels.part "all traffic" }}'
          runbook: docs/operations.md#streamerguardalarm

      - alert: StreamerGuardWarning
        expr: |
          group by (pipeline, model, cause) (
            streamer_alarm_start_timestamp_seconds{cause=~".+_scripted|field_.+", severity="warning"}
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}, model {{ $labels.model }}: {{ $labels.cause }}; streamer status has the details"
          runbook: docs/operations.md#streamerguardwarning

      - alert: StreamerGateClosed
        expr: max by (pipeline, model) (streamer_gate_closed) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: the model {{ $labels.model }} cannot be published"
          runbook: docs/operations.md#streamergateclosed

      - alert: StreamerModelStale
        expr: min by (pipeline) (streamer_snapshot_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the last snapshot is {{ $value | humanizeDuration }} old"
          runbook: docs/operations.md#streamermodelstale

      - alert: StreamerNothingPublished
        expr: |
          max by (pipeline) (streamer_learner_active) == 1
          unless group by (pipeline) (streamer_snapshot_age_seconds)
          unless max by (pipeline) (streamer_rolled_back) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: learners run, but none of them publishes"
          runbook: docs/operations.md#streamernothingpublished

      - alert: StreamerStillRolledBack
        expr: max by (pipeline) (streamer_rolled_back) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: a rollback still keeps scorers on an old model"
          runbook: docs/operations.md#streamerstillrolledback

      - alert: StreamerFirstLookStopped
        expr: max by (pipeline, model) (streamer_first_look_running) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the model {{ $labels.model }} learns from final labels only"
          runbook: docs/operations.md#streamerfirstlookstopped

      # Off by a tenth, and by three times what chance does to that many clicks.
      - alert: StreamerMiscalibrated
        expr: |
          max by (pipeline, model) (
            abs(streamer_recent_calibration{predictor="blend"} - 1) > 0.1
            > ignoring (predictor) 3 / sqrt(streamer_recent_clicks >= 100)
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the model {{ $labels.model }} is {{ $value | humanizePercentage }} off in the clicks it predicts"
          runbook: docs/operations.md#streamermiscalibrated

      - alert: StreamerSliceMiscalibrated
        expr: |
          max by (pipeline, model, field, value) (
            abs(streamer_slice_calibration{predictor="blend"} - 1) > 0.25
            and ignoring (predictor) streamer_slice_clicks >= 300
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the model {{ $labels.model }} is {{ $value | humanizePercentage }} off for one value of {{ $labels.field }}"
          runbook: docs/operations.md#streamerslicemiscalibrated

      - alert: StreamerModelTableFull
        expr: max by (pipeline, model) (streamer_table_fill_ratio) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value | humanizePercentage }} of the table of the model {{ $labels.model }} is in use"
          runbook: docs/operations.md#streamermodeltablefull

      # A joiner reads ahead to half of the table by choice, and beyond only by need.
      - alert: StreamerClickTableFull
        expr: max by (pipeline) (streamer_click_table_fill_ratio) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: the click table is {{ $value | humanizePercentage }} full"
          runbook: docs/operations.md#streamerclicktablefull

  - name: streamer-scorers
    rules:
      - alert: StreamerScorerNotReady
        expr: streamer_scorer_ready == 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "the scorer {{ $labels.instance }} has no model"
          runbook: docs/operations.md#streamerscorernotready

      - alert: StreamerScorerStale
        expr: streamer_scorer_model_age_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "the scorer {{ $labels.instance }} holds a version of {{ $labels.model }} that is {{ $value | humanizeDuration }} old"
          runbook: docs/operations.md#streamerscorerstale

      - alert: StreamerRequestsLackAField
        expr: streamer_scorer_absent_ratio - streamer_scorer_training_absent_ratio > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "requests to the scorer {{ $labels.instance }} lack {{ $labels.field }} far more often than the examples did"
          runbook: docs/operations.md#streamerrequestslackafield
