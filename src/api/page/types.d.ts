// What the page reads of the API's replies.

interface Pool {
  name: string;
  state: string;
  provider: string;
  application_id?: string;
  user: string;
  caller: string;
  drained_hosts: string[];
  version: string;
  started_at: string;
  delegation?: { warning: string | null };
  profiles: { max_workers: number; coming_workers: number }[];
}

interface Queue {
  path: string;
  state: string;
  absolute_capacity: number;
  absolute_maximum_capacity: number;
  absolute_used_capacity: number;
  used: Amounts;
  unfinished_jobs: number;
  pending_tasks: number;
  jobs_in_backoff: string[];
}

interface PoolWorker {
  id: string;
  host: string;
  rack: string;
  profile: string;
  state: string;
  used: Amounts;
}

interface Amounts {
  resources?: Record<string, number>;
}

/** Tasks by state, and the size of each. */
interface Work extends Amounts {
  memory_mb: number;
  vcores: number;
  progress: Record<string, number>;
}

interface Job extends Work {
  id: string;
  name: string | null;
  user: string;
  state: string;
  exit_code: number | null;
  queue: string;
  priority: number;
  tags: string[];
  command: string | string[];
  stages?: (Work & { name: string; state: string })[];
  failure?: {
    reason: string;
    stage: string | null;
    task: number | null;
    input?: string;
    host: string | null;
    stderr_tail: string;
  };
  warnings?: string[];
  output_truncated: boolean;
  waiting?: { reason: string; detail: string };
  status?: { url: string | null; progress: number | null; message: string };
  started_warm: boolean | null;
  submitted_at: string;
  started_at: string | null;
  ended_at: string | null;
}

interface Attempt {
  number: number;
  worker: string;
  host: string;
  locality: string | null;
  state: string;
  reason: string | null;
  started_at: string;
  ended_at: string | null;
}

interface Task {
  stage: string;
  index: number;
  state: string;
  input?: string;
  status?: string;
  attempts: Attempt[];
}

interface LogName {
  stage?: string;
  task: string;
  attempt?: string;
  stream: string;
}

/** A piece of a log. `start` and `end` are positions in the whole output of its job. */
interface Piece {
  attempt: number | null;
  start: number;
  end: number;
  follows_on: boolean;
  has_earlier: boolean;
  is_complete: boolean;
  bytes: ArrayBuffer;
}

interface UsageRow {
  name: string;
  jobs: number;
  memory_mb_seconds: number;
  vcore_seconds: number;
  gpu_seconds: number;
  mean_wait_seconds: number | null;
  longest_wait_seconds: number;
  warm_share: number | null;
}

interface Usage {
  since: string | null;
  rows: UsageRow[];
  total: UsageRow;
  worker_seconds: number;
  idle_worker_seconds: number;
}

interface Span {
  worker: string;
  host: string;
  job: string;
  name: string | null;
  attempts: number;
  started_warm: boolean;
  started_at: string;
  ended_at: string | null;
}

/** A span as it is drawn: in milliseconds, and on one row of its lane. A running one ends at Infinity. */
interface Mark {
  span: Span;
  start: number;
  end: number;
  row: number;
}

interface Lane {
  worker: string;
  host: string;
  marks: Mark[];
  rows: number;
}
