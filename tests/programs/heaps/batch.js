// node batch.js: a function that holds objects in a local variable while it waits for input.
const fs = require('fs');

class Row {}

function convert() {
  const rows = Array.from({ length: 20000 }, () => new Row());
  fs.writeSync(1, 'ready=1\n');
  fs.readSync(0, Buffer.alloc(1));
  return rows.length;
}

convert();
