// What the server sends. Times are RFC 3339, and objects are named as `warren why` takes them.

type Health = "ready" | "working" | "warning" | "failed";

interface Row {
  object: string;
  name: string;
  health: Health;
  state: string;
  since: string | null;
  detail: string;
}

interface StorageNode extends Row {
  usedBytes: number;
  totalBytes: number;
  computes: number;
  computesDown: string[];
}

interface Span {
  state: string;
  start: string;
  end: string | null;
}

interface Job extends Row {
  jobId: string;
  userId: number;
  copy: { direction: string; percent: number; totalBytes: number; bytesPerSecond: number } | null;
  timeline: Span[];
}

interface Blocker {
  object: string;
  health: Health;
  since: string | null;
  cause: string;
  advice: { text: string; command?: string }[];
}

interface Problem {
  object: string;
  blocker: Blocker;
  affects: string[];
}

interface View {
  time: string;
  cluster: string;
  problems: Problem[];
  nodes: StorageNode[];
  jobs: Job[];
  endedJobs: Job[];
  persistentStorage: Row[];
  features: Row[];
  gpu: Row[];
  machines: Row[];
  tpus: Row[];
  notes: string[];
  stepSeconds: number;
  rates: [number, number][];
}

interface Branch {
  object: string;
  health: Health;
  state: string;
  message: string;
  isBlocker: boolean;
  children: Branch[];
  omitted: { kind: string; count: number; health: Health }[];
}

interface Explanation {
  time: string;
  blocker: Blocker | null;
  tree: Branch;
}

/** Something to show. Its element lasts as long as its key, and is redrawn when `data` changes. */
interface Item {
  key: string;
  tag: "button" | "div" | "section";
  data: unknown;
  draw(element: HTMLElement): void;
}
