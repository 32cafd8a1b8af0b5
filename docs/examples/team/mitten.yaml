mitten.pool:
  min-idle-workers: 1
  max-workers: 4
yarn.scheduler.capacity:
  queue-mappings: g:etl:etl
  root:
    queues: [default, etl]
    default: {capacity: 40, ordering-policy: fair}
    etl: {capacity: 60}
