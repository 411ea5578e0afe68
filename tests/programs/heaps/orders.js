// node --expose-gc orders.js: holds known objects in several ways, and prints V8's own figures for each line of input.
// The line "worker" starts a worker, "churn" allocates until "rest", and "snapshot" counts the objects by type.
const { EventEmitter, once } = require('events');
const fs = require('fs');
const os = require('os');
const readline = require('readline');
const v8 = require('v8');
const { Worker, isMainThread, parentPort } = require('worker_threads');

class Line {
  constructor(number) {
    this.sku = `planted_secret_${number}`;
  }
}
class Parcel extends Line {}
class Session {}
class Draft {}
class Note {}
class Scrap {}
class Invoice {}
class Reminder {}
function Coupon() {}

const many = (count, Class) => Array.from({ length: count }, (_, number) => new Class(number));
const broker = new EventEmitter().setMaxListeners(0);
const notes = new WeakMap();
const kept = [];
const uploads = {};
let weak;
let churning;
let worker;

function takeOrder() {
  const lines = many(500, Line);
  broker.on('close', () => lines.length);
}

function fill() {
  for (let order = 0; order < 80; order++) takeOrder();
  globalThis.sessions = new Map(many(20000, Session).map((session, number) => [number, session]));
  kept.push(many(5000, Parcel), many(5000, Coupon));
  for (let number = 0; number < 40; number++) uploads[`planted_secret_key${number}`] = Buffer.alloc(100000, 1);
  notes.set(broker, many(5000, Note));
  for (const reminder of many(5000, Reminder)) setTimeout(() => reminder, 1e7);
  gc();
  gc();
}

// Only weak references lead to these, so they are garbage once this job has ended.
function abandon() {
  const drafts = many(5000, Draft);
  weak = [new WeakRef(drafts), new FinalizationRegistry(() => {})];
  weak[1].register(drafts, 0, drafts);
  notes.set({}, many(5000, Scrap));
}

function figures() {
  const heap = v8.getHeapStatistics();
  const spaces = v8.getHeapSpaceStatistics().map((space) => [space.space_name, space.space_used_size]);
  return {
    used: heap.used_heap_size,
    committed: heap.total_heap_size,
    handles: heap.used_global_handles_size / 32,
    buffers: process.memoryUsage().arrayBuffers,
    ...Object.fromEntries(spaces),
  };
}

function countByType() {
  const file = v8.writeHeapSnapshot(`${os.tmpdir()}/orders-${process.pid}.heapsnapshot`);
  const { snapshot, nodes, strings } = JSON.parse(fs.readFileSync(file, 'utf8'));
  fs.unlinkSync(file);
  const { node_fields: fields, node_types: [types] } = snapshot.meta;
  const counts = {};
  for (let at = 0; at < nodes.length; at += fields.length) {
    const type = types[nodes[at]];
    const name = type === 'object' ? strings[nodes[at + 1]] : type;
    if (!/^\w+$/.test(name)) continue;
    counts[`count_${name}`] = (counts[`count_${name}`] ?? 0) + 1;
    counts[`bytes_${name}`] = (counts[`bytes_${name}`] ?? 0) + nodes[at + fields.indexOf('self_size')];
  }
  return counts;
}

const commands = {
  figures() {},
  collect: () => gc(),
  scavenge: () => gc({ type: 'minor' }),
  abandon,
  order: takeOrder,
  snapshot: countByType,
  churn: () => void (churning = setInterval(() => many(5000, Scrap), 5)),
  rest: () => clearInterval(churning),
  async worker() {
    worker = new Worker(__filename);
    const [used] = await once(worker, 'message');
    return { worker: used };
  },
};

function print(more) {
  console.log(Object.entries({ ...figures(), ...more }).map((pair) => pair.join('=')).join(' '));
}

if (isMainThread) {
  fill();
  const input = readline.createInterface({ input: process.stdin });
  input.on('line', async (line) => print(await commands[line]()));
  input.on('close', () => process.exit());
  print();
} else {
  kept.push(many(30000, Invoice));
  parentPort.on('message', () => kept.length);
  gc();
  parentPort.postMessage(figures().used);
}
