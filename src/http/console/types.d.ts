// What the console reads of the API's answers, and the shape of a page.

interface Page {
  /** The last is the page's own name. */
  trail: { name: string; path: string }[];
  /** Fetches what the page shows. It is called about once a second. */
  refresh(): Promise<void>;
  view(): import("./dom.js").Content;
  leave?(): void;
}

interface Shell {
  draw(): void;
  /** Runs something that the user asked for, reports its outcome, and refreshes. */
  act(action: () => Promise<string | undefined>): void;
}

interface Flow {
  published: number;
  delivered: number;
  backlog: number;
  stored_bytes: number;
  dead_letters: number;
}

interface Stats extends Flow {
  time_ms: number;
  topics: number;
  subscriptions: number;
  members: number;
  complete: boolean;
  /** Only in a cluster. */
  silent_nodes?: string[];
  matching: number;
  top: TopicFigures[];
}

interface TopicFigures extends Flow {
  name: string;
  segments: number;
  subscriptions: number;
  oldest_unacked_age_ms: number | null;
}

interface TopicStats extends TopicFigures {
  time_ms: number;
  holds: SubscriptionFigures[];
}

interface SubscriptionFigures {
  name: string;
  kind: string;
  state: string;
  paused: boolean;
  members: number;
  backlog: number;
  held_bytes: number;
  oldest_unacked_age_ms: number | null;
  dead_letters: number;
}

interface Segment {
  id: number;
  state: "active" | "sealed";
  range: [number, number];
  parents: number[];
  messages: number;
  stored_bytes: number;
}

interface Topic {
  node?: string;
  attributes: Record<string, string>;
  properties: Record<string, string>;
  messages: number;
  oldest_kept_by: { kind: string; name?: string }[];
  segments: Segment[];
}

interface Member {
  name: string;
  connected: boolean;
  assignment: { hashes: [number, number][] }[];
  handing_over: [number, number][];
  in_flight: number | null;
}

interface Subscription extends Omit<SubscriptionFigures, "members" | "dead_letters"> {
  members: Member[];
  work: { in_flight: number; retrying: number; delayed: number; dead_letters: number } | null;
}

interface Explanation {
  findings: { cause: string; summary: string; next_step: string | null; command: string | null }[];
  holds: { subscription: string; state: string; held_bytes: number }[];
  forecast: { summary: string };
}

interface Message {
  id: string;
  key?: string | null;
  key_base64?: string;
  value?: string;
  value_base64?: string;
  headers: Record<string, string>;
  publish_time: string;
  attempt: number;
  error?: string;
}

interface Messages {
  messages: Message[];
  cursor: string;
  end: boolean;
}

interface Health {
  status: "ok" | "degraded" | "stopping";
  regions?: Region[];
}

interface Region {
  name: string;
  node?: string;
  topics: number;
  fault: string | null;
  disk_full: boolean;
}

interface ClusterNode {
  name: string;
  http_url: string | null;
  fault: string | null;
}

interface Cluster {
  nodes: ClusterNode[];
  regions: Region[];
}
