groups:
  - name: tcc
    rules:
      - alert: TccTransactionsStuck
        expr: max by (job, participant) (tcc_participant_stuck) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} transactions are stuck on {{ $labels.participant }}"

      - alert: TccCoordinatorDown
        expr: max(up{job="tcc"}) == 0 or absent(up{job="tcc"})
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No coordinator answers, or the database is down

      - alert: TccSweepsStopped
        expr: min by (job) (tcc_last_sweep_age_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No coordinator is looking for due work

      # Sleeps and waits for signals do not count. Raise the limit if steps answer 202 for longer.
      - alert: TccTransactionOld
        expr: max by (job) (tcc_oldest_unfinished_age_seconds) > 3600
        labels: {severity: ticket}
        annotations:
          summary: A transaction has been unfinished for {{ $value | humanizeDuration }}

      - alert: TccTimersOverdue
        expr: max by (job) (tcc_timer_overdue_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A sleep or a timeout has been due for {{ $value | humanizeDuration }}

      - alert: TccParticipantFailing
        expr: |
          sum by (job, participant) (rate(tcc_calls_total{outcome="unknown"}[5m]))
            / sum by (job, participant) (rate(tcc_calls_total[5m])) > 0.1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.participant }} fail"

      - alert: TccParticipantLeftPaused
        expr: max by (job, participant) (tcc_participant_paused) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Calls to {{ $labels.participant }} have been paused for an hour

      - alert: TccSagasOverdue
        expr: max by (job) (tcc_sagas_overdue) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} choreographed sagas are overdue"
