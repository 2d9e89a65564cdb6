# For `promtool test rules`. Each check lists every alert that fires, so one too many fails it as well.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy pipeline is quiet, through its first window too
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_healthy{pipeline="ads",role="join"}', values: 1+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a",instance="standby"}', values: 0+0x150}
      - {series: 'streamer_clicks_read_total{pipeline="ads"}', values: 0+100x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads"}', values: 0+0x16 95+95x134}
      - {series: 'streamer_examples_total{pipeline="ads"}', values: 0+0x16 9000+9000x134}
      - {series: 'streamer_impressions_read_total{pipeline="ads"}', values: 0+0x16 9010+9010x134}
      - {series: 'streamer_impressions_rejected_total{pipeline="ads",reason="no_id"}', values: 0+0x16 10+10x134}
      - {series: 'streamer_positives_total{pipeline="ads"}', values: 0+0x16 95+95x134}
      - {series: 'streamer_positives_late_total{pipeline="ads"}', values: 0+0x16 2+2x134}
      - {series: 'streamer_join_lag_seconds{pipeline="ads"}', values: 1+0x150}
      - {series: 'streamer_join_outage{pipeline="ads"}', values: 0+0x150}
      - {series: 'streamer_recent_clicks{pipeline="ads",model="a"}', values: 5000+0x150}
      - {series: 'streamer_recent_calibration{pipeline="ads",predictor="blend",model="a"}', values: 1.04+0x150}
      - {series: 'streamer_table_fill_ratio{pipeline="ads",model="a"}', values: 0.2+0x150}
      - {series: 'streamer_click_table_fill_ratio{pipeline="ads"}', values: 0.5+0x150}
    promql_expr_test:
      - eval_time: 12m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples: []
      - eval_time: 28m
        expr: *firing
        exp_samples: []
      - eval_time: 2h
        expr: *firing
        exp_samples: []

  - name: lag without progress
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_healthy{pipeline="ads",role="join"}', values: 1 1 0+0x10}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples: []
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerStalled"}', value: 1}

  - name: nothing was ever scraped
    interval: 1m
    input_series:
      - {series: 'up', values: 0+0x10}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerNoJoiner"}', value: 1}
          - {labels: '{alertname="StreamerNoActiveLearner"}', value: 1}

  - name: one model loses its learner while another runs on
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="b"}', values: 1+0x10 stale}
    promql_expr_test:
      - eval_time: 13m
        expr: *firing
        exp_samples: []
      - eval_time: 17m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerNoActiveLearner"}', value: 1}

  - name: a standby takes over
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",instance="one",model="a"}', values: 1+0x10 stale}
      - {series: 'streamer_learner_active{pipeline="ads",instance="two",model="a"}', values: 0+0x11 1+0x30}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples: []

  - name: the joiners die
    interval: 1m
    input_series:
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x10 stale}
    promql_expr_test:
      - eval_time: 17m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerNoJoiner"}', value: 1}

  - name: both roles fall behind
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_join_lag_seconds{pipeline="ads"}', values: 0+60x150}
      - {series: 'streamer_learner_lag_offsets{pipeline="ads",model="a"}', values: 0+600x150}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples: []
      - eval_time: 17m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerJoinerLag"}', value: 1}
          - {labels: '{alertname="StreamerLearnerLag"}', value: 1}

  - name: stopped clicks are called neither lag nor a mismatch
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_join_outage{pipeline="ads"}', values: 1+0x150}
      - {series: 'streamer_alarm{pipeline="ads",cause="click_partition_silent"}', values: 1+0x150}
      - {series: 'streamer_join_lag_seconds{pipeline="ads"}', values: 0+60x150}
      - {series: 'streamer_clicks_read_total{pipeline="ads"}', values: 0+20x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads"}', values: 0+0x150}
      - {series: 'streamer_examples_total{pipeline="ads"}', values: 0+10x150}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerClicksStopped"}', value: 1}

  - name: a wrong clock, and ids that have changed
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_alarm{pipeline="ads",cause="click_clock_ahead"}', values: 1+0x150}
      - {series: 'streamer_alarm{pipeline="ads",cause="clicks_unmatched"}', values: 1+0x150}
      - {series: 'streamer_alarm{pipeline="ads",cause="clicks_stopped"}', values: 0+0x150}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerWrongClock"}', value: 1}
          - {labels: '{alertname="StreamerClicksUnmatched"}', value: 1}

  - name: a wrong id field
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_clicks_read_total{pipeline="ads"}', values: 0+100x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads"}', values: 0+0x150}
      - {series: 'streamer_examples_total{pipeline="ads"}', values: 0+9000x150}
      - {series: 'streamer_join_lag_seconds{pipeline="ads"}', values: 0+0x150}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerClicksNotMatching"}', value: 1}

  - name: clicks read ahead in a backlog are no mismatch
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_clicks_read_total{pipeline="ads"}', values: 0+1000x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads"}', values: 0+100x150}
      - {series: 'streamer_examples_total{pipeline="ads"}', values: 0+9000x150}
      - {series: 'streamer_join_lag_seconds{pipeline="ads"}', values: 9000+0x150}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerJoinerLag"}', value: 1}

  - name: the matches of several joiners add up
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_clicks_read_total{pipeline="ads",instance="one"}', values: 0+100x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads",instance="one"}', values: 0+32x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads",instance="two"}', values: 0+32x150}
      - {series: 'streamer_clicks_matched_total{pipeline="ads",instance="three"}', values: 0+32x150}
      - {series: 'streamer_examples_total{pipeline="ads"}', values: 0+9000x150}
      - {series: 'streamer_join_lag_seconds{pipeline="ads"}', values: 0+0x150}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples: []

  - name: a wrong format
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_impressions_read_total{pipeline="ads"}', values: 0+9000x150}
      - {series: 'streamer_impressions_rejected_total{pipeline="ads",reason="not_a_map"}', values: 0+9000x150}
      - {series: 'streamer_clicks_read_total{pipeline="ads"}', values: 0+100x150}
      - {series: 'streamer_clicks_rejected_total{pipeline="ads",reason="not_a_map"}', values: 0+100x150}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerImpressionsRejected"}', value: 1}
          - {labels: '{alertname="StreamerClicksRejected"}', value: 1}

  - name: a fifth of the clicks come after the window
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_clicks_late_ratio{pipeline="ads"}', values: 0.2+0x150}
      - {series: 'streamer_alarm{pipeline="ads",cause="window_too_short"}', values: 1+0x150}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerWindowTooShort"}', value: 1}

  - name: one burst of skipped impressions
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_impressions_read_total{pipeline="ads"}', values: 0+9000x150}
      - {series: 'streamer_impressions_skipped_total{pipeline="ads",reason="outage"}', values: 0+0x10 5000+0x30}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerImpressionsSkipped"}', value: 1}
      - eval_time: 25m
        expr: *firing
        exp_samples: []

  - name: examples expire unread
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_learner_lost_offsets{pipeline="ads",model="a"}', values: 0+0x10 40+0x60}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerDataExpired"}', value: 1}
      - eval_time: 50m
        expr: *firing
        exp_samples: []

  - name: a misspelt feature
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_absent_fields{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_learned_examples_total{pipeline="ads",model="a"}', values: 0+9000x150}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerFieldsAbsent"}', value: 1}

  - name: a device has lost its clicks, and a weak field has vanished
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - series: 'streamer_alarm_start_timestamp_seconds{pipeline="ads",model="a",cause="click_rate_fell",severity="critical",part="device = 2"}'
        values: 60+0x150
      - series: 'streamer_alarm_start_timestamp_seconds{pipeline="ads",model="a",cause="field_vanished",severity="warning"}'
        values: 60+0x150
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
    promql_expr_test:
      - eval_time: 22m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerGuardAlarm"}', value: 1}
          - {labels: '{alertname="StreamerGuardWarning"}', value: 1}

  - name: a closed gate leaves a stale model
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_gate_closed{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 0+60x150}
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerGateClosed"}', value: 1}
      - eval_time: 22m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerGateClosed"}', value: 1}
          - {labels: '{alertname="StreamerModelStale"}', value: 1}

  - name: no model is live
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples: []
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerNothingPublished"}', value: 1}

  - name: a rollback is forgotten
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_rolled_back{pipeline="ads",model="a"}', values: 1+0x150}
    promql_expr_test:
      - eval_time: 90m
        expr: *firing
        exp_samples: []
      - eval_time: 121m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerStillRolledBack"}', value: 1}

  - name: calibration is off, overall and in a slice
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_recent_clicks{pipeline="ads",model="a"}', values: 5000+0x150}
      - {series: 'streamer_recent_calibration{pipeline="ads",predictor="blend",model="a"}', values: 0.8+0x150}
      - {series: 'streamer_slice_clicks{pipeline="ads",field="os",value="tv",model="a"}', values: 500+0x150}
      - {series: 'streamer_slice_calibration{pipeline="ads",field="os",value="tv",predictor="blend",model="a"}', values: 1.5+0x150}
    promql_expr_test:
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerMiscalibrated"}', value: 1}
          - {labels: '{alertname="StreamerSliceMiscalibrated"}', value: 1}

  - name: calibration on few clicks may be off by chance
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_recent_clicks{pipeline="ads",model="a"}', values: 120+0x150}
      - {series: 'streamer_recent_calibration{pipeline="ads",predictor="blend",model="a"}', values: 0.8+0x150}
      - {series: 'streamer_slice_clicks{pipeline="ads",field="os",value="tv",model="a"}', values: 20+0x150}
      - {series: 'streamer_slice_calibration{pipeline="ads",field="os",value="tv",predictor="blend",model="a"}', values: 1.5+0x150}
    promql_expr_test:
      - eval_time: 31m
        expr: *firing
        exp_samples: []

  - name: both tables fill up
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_table_fill_ratio{pipeline="ads",model="a"}', values: 0.7+0x150}
      - {series: 'streamer_click_table_fill_ratio{pipeline="ads"}', values: 0.9+0x150}
    promql_expr_test:
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerModelTableFull"}', value: 1}
          - {labels: '{alertname="StreamerClickTableFull"}', value: 1}

  - name: one scorer has no model and another an old challenger
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_scorer_ready{instance="one"}', values: 0+0x150}
      - {series: 'streamer_scorer_model_age_seconds{instance="two",model="a"}', values: 5+0x150}
      - {series: 'streamer_scorer_model_age_seconds{instance="two",model="b"}', values: 0+60x150}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples: []
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerScorerNotReady"}', value: 1}
          - {labels: '{alertname="StreamerScorerStale"}', value: 1}

  - name: a scorer and a standby die, a scorer never answers, and another program is down
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_scorer_ready{job="pods",instance="alive"}', values: 1+0x150}
      - {series: 'up{job="pods",instance="alive"}', values: 1+0x150}
      - {series: 'streamer_scorer_ready{job="pods",instance="scorer"}', values: 1+0x9 stale}
      - {series: 'up{job="pods",instance="scorer"}', values: 1+0x9 0+0x140}
      - {series: 'streamer_healthy{job="pods",instance="standby",role="learn"}', values: 1+0x9 stale}
      - {series: 'up{job="pods",instance="standby"}', values: 1+0x9 0+0x140}
      - {series: 'up{job="streamer-scorer",instance="wrong-token"}', values: 0+0x150}
      - {series: 'up{job="pods",instance="database"}', values: 0+0x150}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerTargetDown"}', value: 1}
      - eval_time: 60m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerTargetDown"}', value: 3}

  - name: the first look stops, and requests lack one field more often than the examples
    interval: 1m
    input_series:
      - {series: 'streamer_join_partitions{pipeline="ads"}', values: 2+0x150}
      - {series: 'streamer_learner_active{pipeline="ads",model="a"}', values: 1+0x150}
      - {series: 'streamer_snapshot_age_seconds{pipeline="ads",model="a"}', values: 5+0x150}
      - {series: 'streamer_first_look_running{pipeline="ads",model="a"}', values: 0+0x150}
      - {series: 'streamer_scorer_absent_ratio{model="a",field="ad"}', values: 1+0x150}
      - {series: 'streamer_scorer_training_absent_ratio{model="a",field="ad"}', values: 0+0x150}
      - {series: 'streamer_scorer_absent_ratio{model="a",field="age"}', values: 0.9+0x150}
      - {series: 'streamer_scorer_training_absent_ratio{model="a",field="age"}', values: 0.8+0x150}
    promql_expr_test:
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="StreamerFirstLookStopped"}', value: 1}
          - {labels: '{alertname="StreamerRequestsLackAField"}', value: 1}
