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
    steady() {
        setInterval(() => handleOrder(new Cart()), 10);
    },
    // Needs --expose-gc. Function number N keeps N KiB and dies, so that its code's address goes to a later one.
    reuse() {
        for (let number = 100; number < 160; number++) {
            require('vm').runInThisContext(`(function f${number}(keep) { keep(Buffer.alloc(${number} * 1024)); })`, `/made/f${number}.js`)(
                (buffer) => kept.push(buffer),
            );
            if (number % 6 === 0) gc({ type: 'major', execution: 'sync', flavor: 'last-resort' });
            Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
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
    scenarios[process.argv[2]]();
    console.log('done');
});
process.stdin.on('end', () => process.exit(0));
console.log('ready');
