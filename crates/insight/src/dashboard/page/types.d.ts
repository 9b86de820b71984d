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

interface Owner {
  userId: number;
  userName: string | null;
}

interface StorageNode extends Row {
  freeBytes: number;
  computeNames: string[];
  usedBytes: number;
  totalBytes: number;
  computes: number;
  computesDown: string[];
  remoteComputes: string[];
  linksDown: string[];
}

interface Span {
  state: string;
  start: string;
  end: string | null;
}

interface Job extends Row, Owner {
  jobId: string;
  waitsFor: "space" | "quota" | null;
  heldBytes: number | null;
  storageNodes: string[];
  computeNames: string[];
  timeline: Span[];
}

interface EndedJob extends Row, Owner {
  jobId: string;
  outcome: string;
  resultsIn: string[];
  stagedIn: { bytes: number };
  stagedOut: { bytes: number };
}

interface Lasting extends Row, Owner {
  type: string;
  capacityBytes: number | null;
  heldBytes: number | null;
  storageNodes: string[];
  usedBy: string[];
  keptFrom: { name: string; jobId: string } | null;
}

interface Limits {
  jobBytes: number | null;
  totalBytes: number | null;
  lastingBytes: number | null;
  lastingPerNodeBytes: number | null;
}

interface Account {
  id: number;
  name: string | null;
  usedBytes: number;
  jobBytes: number;
  persistentBytes: number;
  keptBytes: number;
  cachedBytes: number;
  waitingJobs: number;
  limits: Limits;
  holdings: { object: string }[];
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
  isCurrent: boolean;
  outage: string | null;
  cluster: string;
  problems: Problem[];
  nodes: StorageNode[];
  jobs: Job[];
  copies: Record<string, string>;
  endedJobs: EndedJob[];
  persistentStorage: Lasting[];
  users: Account[];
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
  isCurrent: boolean;
  subject: Row | EndedJob;
  facts: { label: string; lines: string[] }[];
  above: string[];
  blocker: Blocker | null;
  tree: Branch;
  notes: string[];
}

interface Search {
  /** Whether a text holds what was typed. */
  matches(text: string): boolean;
  /** Whether an object does, or is tied to one that does. */
  finds(object: string): boolean;
}

/** Something to show. Its element lasts as long as its key, and is redrawn when `data` changes. */
interface Item {
  key: string;
  tag: "button" | "div" | "section";
  data: unknown;
  draw(element: HTMLElement): void;
}
