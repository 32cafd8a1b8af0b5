// What the page reads of the API's replies.

interface Pool {
  name: string;
  state: string;
  provider: string;
  application_id?: string;
  user: string;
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

interface Job extends Amounts {
  id: string;
  name: string | null;
  user: string;
  state: string;
  exit_code: number | null;
  queue: string;
  priority: number;
  tags: string[];
  command: string | string[];
  memory_mb: number;
  vcores: number;
  progress: Record<string, number>;
  stages?: { name: string; state: string }[];
  failure?: { reason: string; stderr_tail: string };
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
  attempts: Attempt[];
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
