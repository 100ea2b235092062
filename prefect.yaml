# prefect work-pool create textmill --type process
# prefect deploy --all
# prefect worker start --pool textmill
name: textmill

# The worker runs the textmill that is installed beside it. Recipes' paths start at this folder.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

deployments:
  - name: pipeline
    description: Builds what is stale in a recipe's workspace.
    entrypoint: textmill.flows.prefect_flow.pipeline
    parameters:
      recipe: recipes/wikipedia.yaml
    work_pool: &pool
      name: textmill
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          PREFECT_SERVER_ANALYTICS_ENABLED: "false"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  - name: stage
    description: Builds one stage or model, and whatever stale it needs.
    entrypoint: textmill.flows.prefect_flow.pipeline
    parameters:
      recipe: recipes/wikipedia.yaml
      stage: documents
    work_pool: *pool
  - name: refresh
    description: Takes in new text, and has each model go on from its last version.
    entrypoint: textmill.flows.prefect_flow.refreshing
    parameters:
      recipe: recipes/wikipedia.yaml
    schedules:
      - {cron: 0 * * * *, active: false}
    concurrency_limit: 1
    work_pool: *pool
