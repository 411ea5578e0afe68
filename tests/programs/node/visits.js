// Keeps a few small objects for each request, while other code makes and drops many more of the same class.
'use strict';
const history = new Map();
let requests = 0;

class Visit {
    constructor(number) {
        this.page = `/orders/${number}`;
    }
}

function render(request) {
    return Array.from({ length: 600 }, (_, line) => new Visit(request + line)).length;
}

function remember(request) {
    const visits = Array.from({ length: 80 }, (_, line) => new Visit(request + line));
    history.set(request, visits);
}

setInterval(() => {
    render(++requests);
    remember(requests);
}, 20);
process.stdin.on('end', () => process.exit(0)).resume();
console.log('ready');
