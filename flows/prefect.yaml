# Deploy with `prefect --no-prompt deploy --all`. Everything but the schedules is set in curation.toml.
#
# With no `pull` step, a process worker runs each flow in the directory that this was deployed from.
# For a fresh clone or a container, first put `store.location`, `home` and `results` on S3.
name: curation

definitions:
  pool: &pool
    name: curation
    job_variables: { env: { PREFECT_LOGGING_EXTRA_LOGGERS: curation } }

deployments:
  - name: daily
    entrypoint: curation.flows.ingest.ingest
    work_pool: *pool
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
    schedules:
      - { cron: "15 1 * * *", timezone: UTC, slug: daily }

  - name: weekly
    entrypoint: curation.flows.mine.mine
    work_pool: *pool
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
    schedules:
      - { cron: "15 3 * * 1", timezone: UTC, slug: weekly }
    triggers:
      - name: Mine the first golden set
        type: event
        expect: [curation.set.missing]
        match: { prefect.resource.id: curation.store }

  - name: nightly
    entrypoint: curation.flows.evaluate.evaluate
    work_pool: *pool
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
    schedules:
      - { cron: "15 2 * * *", timezone: UTC, slug: nightly }
    triggers:
      - name: Evaluate each new version
        type: event
        expect: [curation.set.published]
        match: { prefect.resource.id: "curation.set.*" }
        for_each: [prefect.resource.id]
        parameters: { golden_set: "{{ event.payload.set }}", skip_other_sets: true }

  - name: hourly
    entrypoint: curation.flows.monitor.monitor
    work_pool: *pool
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }
    schedules:
      - { cron: "45 * * * *", timezone: UTC, slug: hourly }

  - name: manual
    entrypoint: curation.flows.backfill.backfill
    work_pool: *pool
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
