// Keeps Buffers, whose bytes come from malloc. Each line on stdin is a request, and the first argument says of what.
'use strict';
const kept = [];

class Cart {
    checkout() {
        kept.push(Buffer.alloc(65536));
    }
}

function handleOrder(cart) {
    [cart].forEach((each) => each.checkout());
}

const scenarios = {
    // 64 blocks of 64 KiB, from the interpreter at first and from baseline code later.
    known() {
        for (let order = 0; order < 64; order++) handleOrder(new Cart());
    },
    // Needs --expose-gc and --no-compilation-cache. Function number N keeps N KiB and dies, so that its code's address goes
    // to a later one. Answers how often the perf map shows that.
    reuse() {
        for (let number = 100; number < 160; number++) {
            const source = `(function f${number}(kept) { kept.push(Buffer.alloc(${number} * 1024)); })`;
            require('vm').runInThisContext(source, `/made/f${number}.js`)(kept);
            if (number % 6 === 0) gc();
            Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
        }
        const map = require('fs').readFileSync(`/tmp/perf-${process.pid}.map`, 'utf8');
        const starts = map.match(/^\w+(?=.*~f1\d\d )/gm);
        return starts.length - new Set(starts).size;
    },
    // The same from within a NativeAOT library, which defines one property of its exports as it loads. When that is refused,
    // it throws and catches a .NET exception. Answers the number of methods in that exception's trace.
    nativeAot() {
        const load = (defineProperty) => process.dlopen({ exports: new Proxy({}, { defineProperty }) }, process.argv[3]);
        try {
            load(() => scenarios.known());
        } catch (error) {
            return error.message.match(/^ +at Microsoft\./gm).length;
        }
    },
    // Needs --allow-natives-syntax.
    optimized() {
        const natives = (call) => new Function('f', call)(Cart.prototype.checkout);
        natives('%PrepareFunctionForOptimization(f)');
        for (let order = 0; order < 64; order++) {
            if (order === 8) natives('%OptimizeFunctionOnNextCall(f)');
            handleOrder(new Cart());
        }
    },
};

process.stdin.on('data', () => {
    console.log(`done ${scenarios[process.argv[2]]() ?? ''}`);
});
process.stdin.on('end', () => process.exit(0));
console.log('ready');
