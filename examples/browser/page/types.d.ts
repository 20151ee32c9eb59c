// What the worker finds out, as the Rust program serialises it.

export interface Speed {
  ms: number;
  share: number;
}

export interface Row {
  workload: string;
  failure?: string;
  figures?: {
    shape: number[];
    speed: Speed;
    comparison?: { shape: number[]; ours: Speed; burn: Speed; winner: "Ours" | "Burn" | "Neither" };
  };
}

/** What a build of the program can do. */
export interface Contents {
  version: string;
  operators: string[];
  workloads: { name: string; about: string }[];
  headings: string[];
  terms: [string, string][];
}

export interface Evaluation {
  values: number[];
  positions: number[];
  gradient: number[];
}

export type Stage = "download" | "device" | "work";

/** All that the page shows. Each message from the worker replaces some of these fields. */
export interface Findings {
  step: { stage: Stage; text: string; share?: number };
  done?: boolean;
  contents?: Contents;
  adapter?: { name: string; kind: "gpu" | "software" | "cpu" };
  /** The operators that have been compared with the CPU, and the parts of their results that differ. */
  checks?: { name: string; differing: string[] }[];
  losses?: number[];
  report?: { verdict: string; rows: { row: Row; cells: string[]; is_wrong: boolean }[] };
  /** What ended this run. */
  failure?: Failure;
  /** If this run is on the CPU because the GPU failed, all that was found there. */
  earlier?: Findings;
}

export interface Failure {
  sentence: string;
  cause: string;
}

// The part of WebGPU that the worker uses.
declare global {
  interface Navigator {
    gpu?: {
      requestAdapter(options: object): Promise<{
        info: { vendor: string; architecture: string; description: string; isFallbackAdapter: boolean };
      } | null>;
    };
  }
}
