// For each line on stdin, calls malloc 40,000 times below 20 JavaScript frames, slowly enough for each to get a stack.
'use strict';
const sleeper = new Int32Array(new SharedArrayBuffer(4));
let kept;

function descend(depth) {
    if (depth > 0) return descend(depth - 1) + 1;
    for (let count = 0; count < 40000; count++) {
        kept = new ArrayBuffer(1000);
        if (count % 40 === 0) Atomics.wait(sleeper, 0, 0, 2);
    }
    return kept.byteLength;
}

process.stdin.on('data', () => console.log(`done ${descend(18)}`));
process.stdin.on('end', () => process.exit(0));
console.log('ready');
