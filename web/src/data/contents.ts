// The data that userspace/render/src/html/contents.rs writes.

/** A change is since the earlier look, and leaves out garbage. */
export interface Amount {
  bytes: number;
  blocks: number;
  change: number;
}

/** The blocks or objects of one type that are held along one path. */
export interface PathData extends Amount {
  steps: string[];
  /** What keeps them if no holder does, in words. */
  fate: string | null;
  isLost: boolean;
  holder: number | null;
  /** The code that probably allocated them. Its stack is 0 if the page lacks it. */
  origin: { place: string; stack: number } | null;
}

export interface TypeData {
  owner: string;
  name: string;
  paths: PathData[];
}

export interface HolderData extends Amount {
  steps: string[];
}

export interface ContentsData {
  time: number;
  bytes: number;
  lost: number;
  garbage: number;
  unread: number;
  /** Null without an earlier look. */
  change: number | null;
  notes: string[];
  types: TypeData[];
  holders: HolderData[];
}
