// node tickets.mjs: an ES module that holds objects in an exported variable and in one of its own.
class Ticket {}
class Stub {}

export const tickets = Array.from({ length: 30000 }, () => new Ticket());
const stubs = new Set(Array.from({ length: 20000 }, () => new Stub()));

process.stdin.on('data', () => tickets.length + stubs.size);
console.log('ready=1');
