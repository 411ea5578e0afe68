// Cases in Node. docs/internals/corpus.md has the protocol.
'use strict';

const events = require('node:events');
const readline = require('node:readline');

let lastReply;

function renderReplies(count) {
  for (let index = 0; index < count; index++) {
    lastReply = Array.from({ length: 50 }, (_, id) => ({ id, text: `item ${id + index}` }));
  }
}

// Each call listens to an emitter that lives as long as the process, and its listener keeps the call.
class UpstreamCall {
  timings = new Array(500).fill(0.5);
}

const lifecycle = new events.EventEmitter().setMaxListeners(0);

function callUpstream() {
  const call = new UpstreamCall();
  lifecycle.once('shutdown', () => call.timings.fill(0));
}

function listeners() {
  for (let index = 0; index < 30; index++) callUpstream();
  renderReplies(50);
}

// An aborted upload stays in the table, with its bytes outside V8's heap.
class Upload {
  body = Buffer.alloc(50_000, 'u');
}

const pendingUploads = new Map();

function receiveUpload(id) {
  pendingUploads.set(id, new Upload());
}

function buffers(number) {
  for (let index = 0; index < 4; index++) {
    receiveUpload(number * 4 + index);
    if (index % 2 === 0) pendingUploads.delete(number * 4 + index);
  }
  renderReplies(50);
}

const routes = new Map();
let nextRoute = 0;

function fullCache() {
  const end = Math.max(nextRoute + 30, 5000);
  for (; nextRoute < end; nextRoute++) {
    routes.set(nextRoute, new Array(500).fill(0.5));
    routes.delete(nextRoute - 5000);
  }
  renderReplies(50);
}

const cases = { listeners, buffers, 'full-cache': fullCache, churn: () => renderReplies(150) };
const step = cases[process.argv[2]];
let number = 0;
// The first step also prepares the case.
while (number < Number(process.env.CORPUS_HEAD_START ?? 1)) step(number++);
console.log('ready');

const end = performance.now() + 1000 * Number(process.env.CORPUS_SECONDS ?? 600);
let timer;

function stepAt(due) {
  if (due >= end) return;
  const run = () => {
    step(number++);
    stepAt(due + 100);
  };
  timer = setTimeout(run, Math.max(1, due - performance.now()));
}

stepAt(performance.now());
const input = readline.createInterface({ input: process.stdin });
input.on('close', () => process.exit(0));
input.on('line', (line) => {
  clearTimeout(timer);
  if (line === 'step') step(number++);
  console.log('done');
});
