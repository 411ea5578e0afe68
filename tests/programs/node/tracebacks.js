// Calls malloc from each tier of V8, in the main thread and in a worker. Each line on stdin is the next step. Each block has
// its own size, and the file that the first argument names gets a line with that size and V8's own stack trace.
// It needs --allow-natives-syntax and --expose-gc.
'use strict';
const { appendFileSync } = require('fs');
const { Worker, isMainThread, parentPort, workerData } = require('worker_threads');

const natives = (call, subject) => new Function('f', `return %${call}(f)`)(subject);
const output = isMainThread ? process.argv[2] : workerData;
const kept = [];
let nextSize = isMainThread ? 100003 : 500003;

// Gives a small size while the functions are only being warmed up.
function size(leaks) {
    if (!leaks) return 100;
    Error.stackTraceLimit = Infinity;
    Error.prepareStackTrace = (_, sites) => sites;
    const sites = new Error().stack.slice(1).filter((site) => site.getFileName() === __filename);
    const frames = sites.map((site) => `${site.getFunctionName() ?? '<anonymous>'}:${site.getLineNumber()}`);
    nextSize += 1000;
    appendFileSync(output, `${nextSize} ${frames.join(' ')}\n`);
    return nextSize;
}
natives('NeverOptimizeFunction', size);

class Cart {
    constructor(leaks) {
        kept.push(new ArrayBuffer(size(leaks)));
    }

    größe(leaks) {
        kept.push(new ArrayBuffer(size(leaks)));
        return kept.push(new ArrayBuffer(size(leaks)));
    }
}

// An optimizing compiler inlines the cart's functions, and the builtin with its closure.
function handleOrder(leaks) {
    const cart = new Cart(leaks);
    [cart].forEach((each) => {
        each.größe(leaks);
    });
}

const functions = [Cart, Cart.prototype.größe, handleOrder];

function warmUp() {
    functions.forEach((each) => natives('PrepareFunctionForOptimization', each));
    for (let round = 0; round < 20; round++) handleOrder(false);
}

function optimize(call) {
    warmUp();
    natives(call, handleOrder);
    handleOrder(false);
}

const steps = [
    () => {},
    () => functions.forEach((each) => natives('CompileBaseline', each)),
    () => process.config.variables.v8_enable_maglev && optimize('OptimizeMaglevOnNextCall'),
    () => optimize('OptimizeFunctionOnNextCall'),
    // With --compact-on-every-full-gc this moves the functions and their code.
    () => gc(),
];

function takeStep(number) {
    steps[number]();
    handleOrder(true);
}

if (isMainThread) {
    const worker = new Worker(__filename, { workerData: output });
    let step = 0;
    worker.on('message', (answer) => console.log(answer));
    process.stdin.on('data', () => {
        takeStep(step);
        worker.postMessage(step++);
    });
    process.stdin.on('end', () => process.exit(0));
} else {
    parentPort.on('message', (step) => {
        takeStep(step);
        parentPort.postMessage('done');
    });
    parentPort.postMessage(`ready ${steps.length}`);
}
